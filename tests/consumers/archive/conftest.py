import pytest

from consumers.archive import Archive


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def location(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "archive")


@pytest.fixture
def anywhere(location):
    """An archive in a folder, and then one on S3."""
    return Archive.open(location, "game", create=True)


@pytest.fixture
def archive(tmp_path):
    return Archive.open(tmp_path / "archive", "game", create=True)


@pytest.fixture
def s3_archive(s3):
    return Archive.open(s3, "game", create=True)
