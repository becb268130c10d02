import pytest

from schemas.errors import BadInput
from schemas.game import Game
from service.bootstrap.settings import read_game


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€5", "ééé", "naïve – “so”"])
def test_a_short_definition_reads_the_same_however_it_was_saved(name, encoding, tmp_path):
    """Guessing from the frequency of characters takes the first name, in UTF-8, for Windows-1252."""
    (tmp_path / "game.toml").write_text(f'ignore = ["{name}"]\n', encoding, newline="\r\n")
    assert read_game(tmp_path / "game.toml").ignore == (name,)


def test_an_empty_file_gives_the_defaults_and_one_that_is_not_text_is_refused_by_name(tmp_path):
    (tmp_path / "empty.toml").touch()
    assert read_game(tmp_path / "empty.toml") == Game()
    (tmp_path / "picture.toml").write_bytes(b"\x89PNG\r\n\x1a\n\x00\x00\x81\x90\xff")
    with pytest.raises(BadInput, match=r"picture\.toml is not valid TOML"):
        read_game(tmp_path / "picture.toml")
