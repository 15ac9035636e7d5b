import ssl
import subprocess

import httpx
import pytest

from shapedex import InvalidRequestError
from shapedex_server.service.tls import load_tls_context


@pytest.fixture(scope="module")
def pem_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    for arguments in (
        "req -x509 -newkey ed25519 -noenc -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1",
        "genpkey -algorithm ed25519 -out other-key",
        "genpkey -algorithm rsa -out rsa-key",
        "pkey -in key -aes256 -passout pass:secret -out encrypted-key",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)
    (directory / "corrupt-cert").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    return directory


def test_serve_uses_https_and_a_secure_cookie(cli, serving, pem_directory, tmp_path):
    cli.environment["SHAPEDEX_HOME"] = str(tmp_path)
    context = ssl.create_default_context(cafile=pem_directory / "cert")
    with (
        serving(cli, "--tls-cert", pem_directory / "cert", "--tls-key", pem_directory / "key") as url,
        httpx.Client(base_url=url, verify=context, trust_env=False, timeout=60) as client,
    ):
        assert url.startswith("https://127.0.0.1:")
        assert client.get("/api/session").json() == {"role": "admin", "needs_token": False}
        client.headers["via"] = "1.1 proxy"
        response = client.post("/api/session", json={"token": cli.run_json("tokens")["read"]})
        assert "; Secure" in response.headers["set-cookie"]
        assert client.get("/api/session").json()["role"] == "read"


@pytest.mark.parametrize(
    ("certificate", "key", "message"),
    [
        ("cert", None, "must be given together"),
        (None, "key", "must be given together"),
        ("absent", "key", "Cannot read --tls-cert .*absent.*No such file"),
        ("key", "cert", "--tls-cert .* contains no certificate"),
        ("cert", "cert", "--tls-key .* contains no private key"),
        ("cert", "other-key", "does not match"),
        ("cert", "rsa-key", "does not match"),
        ("cert", "encrypted-key", "is encrypted"),
        ("corrupt-cert", "key", "Cannot load --tls-cert"),
    ],
)
def test_an_invalid_certificate_or_key_is_rejected_with_its_cause(pem_directory, certificate, key, message):
    with pytest.raises(InvalidRequestError, match=message):
        load_tls_context(certificate and pem_directory / certificate, key and pem_directory / key)


def test_serve_checks_the_tls_options_before_creating_anything(create_cli, tmp_path):
    assert "--tls-key" in create_cli(SHAPEDEX_HOME=str(tmp_path / "home")).run_failing("serve", "--tls-cert", "cert")
    assert not list(tmp_path.iterdir())
