"""Rewrite the STEP transformation operators that OpenCASCADE would misread.

OpenCASCADE ignores an operator's second axis, so that a reflection becomes a rotation, and it divides by the scale
instead of multiplying. A reflection is therefore restated as a rotation with a negative scale.
"""

import itertools
import re

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError

_OPERATOR_NAME = rb"(?:CARTESIAN_TRANSFORMATION_OPERATOR_3D|CTO3)"
_OPERATOR = re.compile(rb"(?i)#(\d++)\s*+=\s*+%b\s*+\((?:'[^']*+'|[^';#]|#(?!\d++\s*+=))*+;" % _OPERATOR_NAME)
# These patterns apply to text without strings, comments and whitespace.
_OPERATOR_ATTRIBUTES = re.compile(rb"#(\d++)=%b\(([^()]*+)\)" % _OPERATOR_NAME)
_VECTOR = re.compile(rb"(#\d++)=(?:DIRECTION|DRCTN|CARTESIAN_POINT|CRTPNT)\(\$?,\(([^()]*+)\)")
_DEFINED_ID = re.compile(rb"#(\d{1,18})=")


def rewrite_operators(data: bytes, entities: bytes) -> bytes:
    """Return `data` with corrected operators. `entities` is `data` without strings, comments and whitespace."""
    # The last five attributes are axis1, axis2, local_origin, scale and axis3.
    operators = {entity_id: text.split(b",")[-5:] for entity_id, text in _OPERATOR_ATTRIBUTES.findall(entities)}
    if not operators:
        return data
    referenced_ids = set(itertools.chain.from_iterable(operators.values()))
    vectors = {match[1]: match[2] for match in _VECTOR.finditer(entities) if match[1] in referenced_ids}
    unused_ids = itertools.count(1 + max((int(match[1]) for match in _DEFINED_ID.finditer(entities)), default=0))

    def get_vector(reference: bytes, default: Array) -> Array:
        return default if reference == b"$" else np.array(vectors[reference].split(b","), float).reshape(3)

    def rewrite_operator(match: re.Match[bytes]) -> bytes:
        if match[1] not in operators:
            return match[0]
        x_id, y_id, origin_id, scale_text, z_id = operators[match[1]]
        x_axis, z_axis = get_vector(x_id, np.eye(3)[0]), get_vector(z_id, np.eye(3)[2])
        right_handed_y_axis = np.cross(z_axis, x_axis)
        sign = -1 if right_handed_y_axis @ get_vector(y_id, right_handed_y_axis) < 0 else 1
        factor = sign / (1.0 if scale_text == b"$" else float(scale_text))
        if factor == 1:
            return match[0]
        new_x_id, new_origin_id, new_z_id = itertools.islice(unused_ids, 3)
        definitions = (
            _format_vector(new_x_id, b"DIRECTION", sign * x_axis)
            + _format_vector(new_origin_id, b"CARTESIAN_POINT", factor * get_vector(origin_id, np.zeros(3)))
            + _format_vector(new_z_id, b"DIRECTION", sign * z_axis)
        )
        attributes = b"'','','',#%d,$,#%d,%.17E,#%d" % (new_x_id, new_origin_id, factor, new_z_id)
        return b"%b#%b=CARTESIAN_TRANSFORMATION_OPERATOR_3D(%b);" % (definitions, match[1], attributes)

    try:
        return _OPERATOR.sub(rewrite_operator, data)
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise ParseError("it is not valid STEP: an instance's transform has an invalid axis or scale") from error


def _format_vector(entity_id: int, entity_name: bytes, vector: Array) -> bytes:
    return b"#%d=%b('',(%.17E,%.17E,%.17E));" % (entity_id, entity_name, vector[0], vector[1], vector[2])
