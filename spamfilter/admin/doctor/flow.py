"""Says whether mail flows, for `doctor`, `status` and the overview."""

import time

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import counted
from spamfilter.scan.health import MailFlow

SUBJECT = "mail"
RECENT_SECONDS = 3600
RUN_LENGTH = 3  # this many in a row, with no message passing, are not chance


def is_flowing(flow: MailFlow) -> bool:
    """Whether a message passed lately, with no fault since. False on a site that is merely idle."""
    is_recent = time.time() - flow.last_passed < RECENT_SECONDS
    return is_recent and not (flow.failed or flow.lost_recipients) and flow.kept_back < RUN_LENGTH


def diagnose_flow(flow: MailFlow) -> Diagnosis:
    when = short_time(flow.last_passed)
    if is_flowing(flow):
        return ok(SUBJECT, f"a message was last passed on at {when}")
    text = f"nothing has been passed on since {when if flow.last_passed else 'the daemon started'}"
    cause = f'the last with "{flow.last_failure}"'
    advice = "see the mail server's log; this clears when a message passes"
    if flow.lost_recipients >= RUN_LENGTH:
        lost = f"{flow.lost_recipients:,} recipients who have a mailbox"
        return failed(SUBJECT, f"{text}, and the next hop turned away {lost}, {cause}: {advice}")
    if flow.failed:
        level = failed if flow.failed >= RUN_LENGTH else warning
        attempts = counted(flow.failed, "attempt was", "attempts were")
        return level(SUBJECT, f"{text}, and {attempts} deferred or refused, {cause}: {advice}")
    if flow.kept_back:
        messages = counted(flow.kept_back, "message was", "messages were")
        text += f"; {messages} kept back, by a rule, a score or the next hop"
        text += f', which last said "{flow.last_failure}"' * bool(flow.last_failure)
    return ok(SUBJECT, text)
