import pytest
from app_model import scripted_model


@pytest.fixture
def model(monkeypatch):
    with scripted_model(monkeypatch) as server:
        yield server
