"""The files for containers agree with each other. benchmarks/container.py runs them."""

import re

import yaml

from spamfilter.config import load, parse_address
from spamfilter.config.addresses import is_in
from spamfilter.daemon.supervisor import FINISH_SECONDS
from tests.support.system import ROOT

FOLDER = ROOT / "config/containers"
COMPOSE = yaml.safe_load((FOLDER / "compose.yaml").read_text())


def test_the_config_admits_postfix_and_not_the_gateway():
    config = load(FOLDER / "etc/spamfilter.toml")
    postfix = COMPOSE["services"]["postfix"]["networks"]["mail"]["ipv4_address"]
    gateway = postfix.rpartition(".")[0] + ".1"
    assert not parse_address(config.milter.listen).is_local
    assert is_in(postfix, config.allowed_clients)
    assert not is_in(gateway, config.allowed_clients)


def test_the_image_and_the_example_fit_the_daemon():
    config = load(FOLDER / "etc/spamfilter.toml")
    image, service = (ROOT / "Containerfile").read_text(), COMPOSE["services"]["spamfilter"]
    metrics = parse_address(config.metrics)
    assert f"HTTPConnection('{metrics.host}', {metrics.port}," in image
    assert re.findall(r"^VOLUME (.*)", image, re.M) == [config.state_dir]
    assert f"state:{config.state_dir}" in service["volumes"]
    assert int(service["stop_grace_period"].removesuffix("s")) > FINISH_SECONDS
