import pytest
from flask import g

from spamfilter.config import load
from spamfilter.console.app import create_app
from spamfilter.ledger.ledger import Ledger
from tests.support.console import Console
from tests.support.system import free_port


@pytest.fixture
def console(trained):
    """Of a site that is not started yet."""
    trained.configure({"history.days": 30, "console.listen": f"127.0.0.1:{free_port()}"})
    return Console(trained)


@pytest.fixture
def ledger(trained):
    with Ledger.open(load(trained.configure({"history.days": 30}).config)) as opened:
        yield opened


@pytest.fixture
def client(trained, ledger):
    """Without the guard, which has its own tests."""
    app = create_app(load(trained.config), "")
    app.before_request_funcs = {None: [lambda: setattr(g, "form_token", "")]}
    return app.test_client()
