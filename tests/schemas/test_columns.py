import pytest

from schemas.errors import BadInput
from schemas.game import parse_game


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("time_format", "DD/MM/YYYY", "day-first"),
        ("time_format", "%H:%M", "year, month and day"),
        ("timezone", "Berlin", "Europe/Berlin"),
        ("encoding", "base64", "windows-1251"),
        ("decimal", ";", "','"),
    ],
)
def test_a_wrong_setting_is_caught_before_any_file_is_read(key, value, remedy):
    with pytest.raises(BadInput, match=f"columns.{key}: .*{remedy}"):
        parse_game(f'columns.{key} = "{value}"')
