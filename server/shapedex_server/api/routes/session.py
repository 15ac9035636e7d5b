"""Routes with which a browser exchanges a token for a session cookie, since an <img> cannot send a header."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from shapedex_server.api import models
from shapedex_server.api.access import Authenticator, get_cookie_name
from shapedex_server.api.errors import HttpError
from shapedex_server.api.session_store import SESSION_LIFETIME_SECONDS

# The handlers are coroutines because the session store belongs to the event loop.
router = APIRouter(prefix="/api/session", tags=["access"])


class SignInRequest(BaseModel):
    token: str


@router.get("")
async def get_session(request: Request) -> models.Session:
    """The client's role, and whether it needs a token."""
    authenticator: Authenticator = request.app.state.authenticator
    return models.Session(role=request.state.role, needs_token=not authenticator.is_trusted_owner(request))


@router.post("")
async def sign_in(request: Request, response: Response, body: SignInRequest) -> models.Session:
    authenticator: Authenticator = request.app.state.authenticator
    if authenticator.is_trusted_owner(request):
        return models.Session(role="admin", needs_token=False)
    token, cookie_name = body.token.strip(), get_cookie_name(request)
    role = authenticator.get_token_role(token)
    if role is None:
        raise HttpError(401, "invalid_token", "The token is not valid for this server.", {"WWW-Authenticate": "Bearer"})
    authenticator.sessions.revoke_session(request.cookies.get(cookie_name, ""))
    session_id = authenticator.sessions.create_session(role, token)
    # Origin covers a proxy that terminates TLS without setting X-Forwarded-Proto.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name,
        session_id,
        SESSION_LIFETIME_SECONDS,
        path="/api",
        secure=is_secure,
        httponly=True,
        samesite="strict",
    )
    return models.Session(role=role, needs_token=True)


@router.delete("", status_code=204, response_class=Response)
async def sign_out(request: Request, response: Response) -> None:
    authenticator: Authenticator = request.app.state.authenticator
    cookie_name = get_cookie_name(request)
    authenticator.sessions.revoke_session(request.cookies.get(cookie_name, ""))
    response.delete_cookie(cookie_name, path="/api")
