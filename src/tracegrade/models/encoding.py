from .._util.json_text import decode as decode
from .._util.json_text import encode as encode
