"""Teaches the daemon of `make run` some made-up mail, and then sends it more to filter."""

import random
import smtplib
import sys
import time
import urllib.request
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

USERS = [f"{name}@example.org" for name in ("office", "accounts", "sales", "support", "workshop")]
# For each class: senders, subjects, and the sentences that its messages are put together from.
HAM = (
    "planning@example.com orders@timber.example desk@library.example rota@example.com",
    "Agenda for Thursday|Minutes of the meeting|Your order has shipped|Rota for next week"
    "|Question about the draft|Delivery moved to Monday|Budget figures|Lunch on Friday?",
    """The agenda for Thursday is in the shared folder.
    Could you look over the second draft before we meet?
    Thanks for the notes, I have added my comments at the end.
    The delivery of oak boards should reach the yard by noon.
    We moved the review to the small room on the first floor.
    I will be away on Monday, so the rota needs one more name.
    The figures for the quarter are a little better than planned.
    Let me know if the schedule works for your team.
    The books that you reserved are waiting at the front desk.
    Sorry for the late answer, the workshop was busy all week.
    We agreed to try the new supplier for three months.
    Please bring the spare keys back when you next come by.""",
)
SPAM = (
    "claims@prize.example vip@casino.example deals@pills.example offer@loans.example",
    "YOU HAVE WON $1,000,000!!!|Claim your FREE bonus today|Cheap pills, no prescription"
    "|Instant loan approved!|Last chance: 90% discount|Double your crypto in 24 hours",
    """CONGRATULATIONS, your address has WON our international draw!
    Claim your cash prize NOW at http://win.prize.example/claim
    This exclusive offer expires in 24 hours, so act fast!
    Get 200 FREE spins and a $500 bonus at http://play.casino.example/vip
    No credit check, no fees, guaranteed approval!
    Lowest prices on all pills, with discreet worldwide shipping.
    Send your bank details and a fee of $49.99 to release the funds.
    Earn $5,000 a week from home with zero risk!
    Millions of winners already trust our secret method.
    Click here to unsubscribe from these amazing deals.""",
)
PHISH = """Dear {name} team,

we could not hand over parcel {number} this morning, because a small customs charge is open.
Please confirm the address for your delivery before Friday, or it goes back to the supplier:

https://track.parcel-desk.example/{name}/{number}
"""


def message(sender, recipient, subject, text):
    made = EmailMessage()
    made["From"], made["To"], made["Subject"] = sender, recipient, subject
    made["Date"], made["Message-ID"] = formatdate(), make_msgid(domain=sender.partition("@")[2])
    made.set_content(text)
    return made


def sample(kind):
    senders, subjects, sentences = kind
    text = "\n".join(random.sample([line.strip() for line in sentences.splitlines()], 4))
    sender, subject = random.choice(senders.split()), random.choice(subjects.split("|"))
    return message(sender, random.choice(USERS), subject, text)


def special_cases():
    for user in USERS:
        name, number = user.partition("@")[0], random.randrange(10**6)
        text = PHISH.format(name=name, number=number)
        yield message(f"depot{number}@post.example", user, f"Parcel {number} is waiting", text)
    invoice = message("billing@example.net", USERS[1], "Invoice for March", "See the attachment.")
    invoice.add_attachment(b"no program", "application", "octet-stream", filename="invoice.pdf.exe")
    yield invoice


def learned():
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = direct.open("http://127.0.0.1:9825/metrics").read().decode().splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith("spamfilter_learned_"))


def main():
    goal, deadline = learned() + 80, time.monotonic() + 60
    for folder, kind in (("demo/teach-ham", HAM), ("demo/teach-spam", SPAM)):
        for number in range(40):
            Path(folder, f"{time.time_ns()}-{number}.eml").write_bytes(bytes(sample(kind)))
    print("Teaching 40 good messages and 40 spam ...")
    while learned() < goal:
        if time.monotonic() > deadline:
            sys.exit("The daemon has not learned them. Its log, beside `make run`, says why.")
        time.sleep(0.2)
    mail = [*map(sample, [HAM] * 24 + [SPAM] * 12), *special_cases()]
    with smtplib.SMTP("127.0.0.1", 10024, "demo.example") as client:
        for made in random.sample(mail, len(mail)):
            client.send_message(made)
    print(f"Sent {len(mail)} new ones. See them at http://127.0.0.1:9826/messages")
    print("Five copies of a phish that it has never seen are meant to get through.")
    print("Find it at http://127.0.0.1:9826/review, and teach it as spam.")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"Cannot reach the demo ({error}). Start `make run` in another terminal first.")
