import pytest


@pytest.fixture
def not_nudged(monkeypatch):
    """Take the fitted variances as known."""
    monkeypatch.setattr("bayesmean.curves.state.State.with_errors", lambda state, _: state)
