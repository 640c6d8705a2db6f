"""The model, the checks and the policy, in memory."""

from msgspec.structs import replace

from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions, Policy
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.sender import UNCHECKED
from spamfilter.scan import stages
from spamfilter.scan.scan import Scan
from tests.support.mail import ham, spam

OPTIONS = ModelOptions(trusted_servers=("mx.example.org",))
PASSED = "Authentication-Results: mx.example.org; dkim=pass header.d=shop.example\n"


class Filter:
    def __init__(self, count=40, categories=()):
        self.model = Model(ModelSpec(OPTIONS, categories))
        for number in range(count):
            self.teach("ham", ham(number))
            self.teach("spam", spam(number))

    def teach(self, label, content, user="", inferred=False, **fields):
        report = ReturnedMail(content, b"").report(label, "test", user, inferred)
        self.model.learn(replace(report, **fields))

    def sample(self, content, user, **fields):
        self.model.learn(replace(ReturnedMail(content, b"").sample("test", user), **fields))

    def scan(self, content, config, envelope, authentication=UNCHECKED, gathered=(), own=False):
        """With what the servers would have said."""
        message = Message(to_crlf(content))
        scan = Scan(config, envelope, message, authentication, gathered)
        scan.is_own = own
        stages.note_reading(scan, self.model, extract(message))
        for stage in (stages.score, stages.check, stages.make_copies):
            stage(scan)
        return scan

    def category(self, content):
        return self.scan(content, Config(), Envelope()).category

    def decide(self, content, *recipients, **policy):
        config = Config(policy=Policy(**policy))
        return self.scan(content, config, Envelope(recipients=recipients)).decision
