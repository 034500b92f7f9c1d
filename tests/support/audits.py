"""Real audits of seeded logits under any class names and texts, for the tests of what is drawn from one.

The texts are model-written.
"""

from datetime import date
from html.parser import HTMLParser

import numpy as np
import polars as pl
from pypdf import PdfReader

import auditor

HOSTILE = [
    "<script>document.title='owned'</script>",
    '"><img src=x onerror="document.title=\'owned\'">',
    "=1+1",
    "$x^2$ costs $5",
    "{{ 7 * 7 }} </style></svg><svg onload=1>",
    "\x1b[2Jwiped\x00\u202eback\uffff",
    "<r><t>rich</t></r>",
    "[link](file:///nowhere) | `code` *bold* _it_",
    "W" * 2000,
]
MULTILINGUAL = ["Größe der Überweisung", "لم تصل بطاقتي بعد، ماذا أفعل؟", "我的银行卡还没有到", "Great service 👍🎉"]
TOPICS = ["card", "transfer", "top_up", "cash_withdrawal", "refund", "exchange_rate", "direct_debit", "pin", "account"]
EVENTS = ["arrival", "delivery_estimate", "declined", "pending", "fee_charged", "not_recognised", "limit", "reverted"]
TEXTS = [
    "I ordered my new card two weeks ago and it has still not arrived, can you tell me where it is?",
    "How long does a card usually take to be delivered?",
    "Why was I charged twice at the petrol station?",
    "what is a good recipe for lentil soup",
    "My transfer to my landlord shows as pending since Monday. He says that nothing has reached him.",
]
WAIVER = {"reason": "Retraining is booked for March.", "owner": "A. Okafor", "expires": date(2999, 3, 31)}


def class_names(count, first=()):
    names = [f"{topic}_{event}" for topic in TOPICS for event in EVENTS]
    usual = [names[i % len(names)] + (f"_{i // len(names)}" if i >= len(names) else "") for i in range(count)]
    return [*first, *usual][:count]


def logged(classes, sizes, seed, texts=TEXTS, swapped=0):
    """Each class has its size, and the first `swapped` classes exchange half their labels, two by two."""
    rng, count = np.random.default_rng(seed), len(classes)
    labels = np.repeat(np.arange(count), sizes)
    logits = rng.standard_normal((len(labels), count), np.float32)
    logits[np.arange(len(labels)), labels] += 3 + np.log(count) / 2
    labels = np.where((labels < swapped) & (np.arange(len(labels)) % 2 == 0), labels ^ 1, labels)
    return pl.DataFrame(
        {
            "id": [f"t{seed}-{row}" for row in range(len(labels))],
            "text": [f"{texts[row % len(texts)]} #{seed}.{row}" for row in range(len(labels))],
            "label": pl.Series(classes).gather(labels),
            "logits": logits,
            "channel": np.resize(["web", "app", "mail"], len(labels)),
        }
    )


def audited(folder, classes, *, swapped=2, sizes=60, texts=TEXTS, weeks=0, change=lambda rows: rows, **options):
    """The audit of may.parquet against a baseline, after so many weeks in a history. The last class is untestable."""
    folder.mkdir(parents=True, exist_ok=True)
    calibration = logged(classes, np.append(np.broadcast_to(sizes, len(classes))[:-1], 4), 2, texts)
    trusted = {"reference": logged(classes, np.minimum(sizes, 20), 1, texts), "slice_column": "channel"}
    baseline = auditor.calibrate(
        calibration, out=folder / "baseline", logits_column="logits", classes=classes, **trusted
    )
    options = {"baseline": baseline, "out": folder / "audit", "no_pdf": True, **options}
    if weeks:
        options["history"] = folder / "history"
    for week in range(weeks):
        rows = logged(classes, np.minimum(sizes, 30), 10 + week, swapped=swapped * (week == weeks - 1))
        auditor.audit(rows, **(options | {"period": f"2026-W{week + 1:02}", "no_pdf": True}))
    change(logged(classes, sizes, 3, texts, swapped)).write_parquet(folder / "may.parquet")
    return auditor.audit(folder / "may.parquet", **options)


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.source = (result.folder / "report.html").read_text(encoding="utf-8")
        self.elements, self.parts = [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.parts.append(data)


def pdf_pages(result):
    return [" ".join(page.extract_text().split()) for page in PdfReader(result.folder / "report.pdf").pages]
