"""The model and the policy, in memory."""

from msgspec.structs import replace

from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions, Policy
from spamfilter.learning.returned_mail import ReturnedMail
from spamfilter.mail.envelope import Envelope
from spamfilter.model.example import prepare
from spamfilter.model.model import Model, ModelSpec
from spamfilter.scan.checks.base import Context
from spamfilter.scan.policy import decide
from tests.support.mail import extract_of, ham, spam

OPTIONS = ModelOptions(trusted_servers=("mx.example.org",))
PASSED = "Authentication-Results: mx.example.org; dkim=pass header.d=shop.example\n"


class Filter:
    def __init__(self, count=40, categories=()):
        self.model = Model(ModelSpec(OPTIONS, categories))
        for number in range(count):
            self.teach("ham", ham(number))
            self.teach("spam", spam(number))

    def teach(self, label, content, user="", inferred=False, **fields):
        report = replace(ReturnedMail(content, b"").report(label, "test", user, inferred), **fields)
        self.model.learn(report, prepare(report.extract, OPTIONS))

    def decide(self, content, *recipients, **policy):
        found, config = extract_of(content), Config(policy=Policy(**policy))
        example = prepare(found, OPTIONS)
        return decide(
            Context.of(Envelope(recipients=recipients), found, example, self.model, config)
        )
