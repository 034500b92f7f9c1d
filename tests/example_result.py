"""A made-up but believable audit, for tests of what is drawn from one. Its texts are model-written."""

import hashlib
from datetime import UTC, date, datetime, timedelta
from typing import get_args

import numpy as np
from scipy.special import betaincinv

from auditor.records import result as r
from auditor.records.base import Source
from auditor.records.evidence import Evidence, Neighbour
from auditor.settings import Check, Settings
from auditor.store import write_record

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
ALPHAS = [round(0.02 * step, 2) for step in range(1, 26)]
SWAP, WAVE = "Two classes appear to be mixed up", "Some rows are unlike anything the model knows"
WAIVER = {"reason": "Retraining is booked for March.", "owner": "A. Okafor", "expires": date(2027, 3, 31)}


def class_names(count):
    names = [f"{topic}_{event}" for topic in TOPICS for event in EVENTS]
    return [names[i % len(names)] + (f"_{i // len(names)}" if i >= len(names) else "") for i in range(count)]


def measured(rows, covered):
    rows, covered = int(rows), int(covered)
    if not rows:
        return {"rows": 0, "covered": 0, "coverage": None, "low": None, "high": None}
    low = betaincinv(covered, rows - covered + 1, 0.025) if covered else 0
    high = betaincinv(covered + 1, rows - covered, 0.975) if covered < rows else 1
    return {"rows": rows, "covered": covered, "coverage": covered / rows, "low": low, "high": high}


def curve(coverage):
    return (
        []
        if coverage is None
        else [min(1, (1 - alpha) ** (0.5 + 5 * (1 - coverage)) * coverage / 0.9) for alpha in ALPHAS]
    )


def histogram(rng, rows, skew):
    counts = [np.histogram(rng.random(rows) ** power, 20, (0, 1))[0].tolist() for power in (skew, 1)]
    return r.Histogram(audited=counts[0], calibration=counts[1])


def predictor(rng, name, calibration, labels, rows, faulty):
    classes = []
    for place, label in enumerate(labels):
        bad, untestable = place < faulty, place == 5 or not rows
        covered = 19 + place % 2 if bad else rng.binomial(rows, 0.9)
        own = measured(rows, covered)
        status = "violated" if bad else "untestable" if untestable else "undecided"
        classes.append(
            r.ClassCoverage(
                **own,
                label=label,
                calibration_rows=4 if untestable else 39,
                p_value=1e-6 if bad else 0.4,
                p_adjusted=1e-4 if bad else 1,
                status=status,
                detectable_coverage=None if untestable else 0.55,
                calibration_rows_needed=5 * untestable,
                audited_rows_needed=0,
                coverage_curve=curve(own["coverage"]),
            )
        )
    whole = measured(sum(each.rows for each in classes), sum(each.covered for each in classes))
    size, known = 1.2 + (calibration == "classwise") * 0.6 + (name == "entmax") * 0.1, bool(rows)
    return r.PredictorResult(
        **whole,
        name=name,
        calibration=calibration,
        mean_set_size=size,
        baseline_coverage=0.9,
        baseline_mean_set_size=size - 0.04,
        singleton_share=0.78,
        empty_share=0.03,
        accuracy=0.85 if known else None,
        correct_efficiency=0.71 if known else None,
        top_correct_efficiency=0.8 if known else None,
        top_efficiency_alpha=0.16 if known else None,
        size_stratified_violation=0.04 if known else None,
        size_stratified=[r.SizeBin(**measured(n * known, 0.88 * n), sizes=s) for s, n in (("0-1", 900), ("2-3", 200))],
        set_sizes=[90, 2400, 500, 140, 30, 8, *[0] * 6],
        baseline_set_sizes=[20, 2450, 420, 90, 20, 1, *[0] * 6],
        coverage_curve=curve(whole["coverage"]),
        classes=classes,
        efficiency_curve=[0.8 - 2 * (alpha - size / 8) ** 2 for alpha in ALPHAS] if known else [],
        gamma=1.5 if name == "entmax" else None,
        temperature=1.84 if (name, calibration) == ("entmax", "pooled") else None,
    )


def findings_and_stories(labels, faulty, extras):
    if not faulty:
        return [], []
    a, b = labels[:2]
    trend = "new" if extras else None
    findings = [
        r.Finding(
            check="coverage_dropped",
            severity="fail",
            classes=[label],
            p_value=1e-6,
            trend=trend,
            message=f"Rows labelled {label} were covered half of the time, against a promise of 90%.",
        )
        for label in labels[:faulty]
    ]
    findings += [
        r.Finding(
            check="label_swap", severity="warn", classes=[a, b], message=f"{a} and {b} are mixed up.", trend=trend
        ),
        r.Finding(
            check="unfamiliar_inputs",
            severity="warn",
            classes=[],
            p_value=0.0012,
            trend="continuing" if extras else None,
            message="4.9% of rows are unfamiliar, against 2.0% of the calibration rows.",
            waiver=r.WaiverUse(**WAIVER, expired=False) if extras else None,
        ),
    ]
    sure = "Chance alone would do this less than once in 10,000 audits."
    stories = [
        r.Story(
            severity="fail",
            title=SWAP,
            classes=[a, b],
            findings=[0, 1, faulty],
            review_rows=41,
            certainty=sure,
            seen=f"Rows labelled {a} were covered 48% of the time (19 of 40) and {b} 50% (20 of 40), against a "
            "promise of 90%. Most of the missed rows look like the other class.",
            action="Check how these two were labelled; their rows head the review sheet.",
        ),
        *(
            r.Story(
                severity="fail",
                title=f"Coverage of {labels[i]} has dropped",
                classes=[labels[i]],
                findings=[i],
                seen=findings[i].message,
                certainty=sure,
                action="Read this class's rows in the review sheet.",
            )
            for i in range(2, faulty)
        ),
        r.Story(
            severity="warn",
            title=WAVE,
            classes=[],
            findings=[faulty + 1],
            waived=extras,
            review_rows=80,
            seen=findings[-1].message,
            certainty=sure,
            action="Find out where these rows come from.",
        ),
    ]
    return findings, stories


def history_and_slices(rng, labels):
    looks = [
        r.Look(
            **measured(3000, rng.binomial(3000, 0.9 if week < 20 else 0.87)),
            created=datetime(2026, 1, 5, tzinfo=UTC),
            period=f"2026-W{week:02}",
            verdict="pass" if week < 20 else "fail",
            accuracy=0.87 + rng.normal(0, 0.006),
            mean_set_size=1.2 + rng.normal(0, 0.02),
            unfamiliar_share=0.02 + week * 0.001,
        )
        for week in range(1, 21)
    ]
    gone = r.Finding(check="accuracy_dropped", severity="warn", classes=[], message="Accuracy fell by 3 points.")
    by_class = {label: [*rng.uniform(0.8, 1, 17), None, 0.8, 0.5] for label in labels[:2]}
    history = r.History(looks=looks, class_coverage=by_class, resolved=[gone], repeated=False, earlier_series=1)

    def groups(values):
        return [
            r.SliceGroup(
                **measured(300, 230 if i == 1 else rng.binomial(300, 0.9)),
                value=value,
                calibration_rows=280,
                calibration_coverage=0.9,
                p_value=0.2,
                p_adjusted=1,
                status="violated" if i == 1 else "undecided",
            )
            for i, value in enumerate(values)
        ]

    days = [str(date(2026, 5, 1) + timedelta(day)) for day in range(14)]
    return history, [
        r.Slice(column="channel", over_time=False, groups=groups(["app", "phone", "web", *labels[6:]])),
        r.Slice(column="received", over_time=True, groups=groups(days)),
    ]


def example_result(classes=77, *, faulty=2, labelled=True, mode="baseline", extras=False, names=(), **settings):
    """`faulty` classes fail. `extras` adds history, slices and a waiver. `names` replace the first classes' names."""
    rng = np.random.default_rng(0)
    labels = [*names, *class_names(classes)][:classes]
    rows, faulty, tested = (40, faulty, mode == "baseline") if labelled else (0, 0, mode == "baseline")
    kinds = [(name, calibration) for name in ("knn", "entmax") for calibration in ("pooled", "classwise")]
    findings, stories = findings_and_stories(labels, faulty, extras)
    history, slices = history_and_slices(rng, labels) if extras else (None, [])
    if extras:
        settings |= {"waivers": [{"check": "unfamiliar_inputs", **WAIVER}], "critical_classes": labels[-1:]}
    settings = {"period": "May 2026", "model_owner": "Support automation", "model_version": "2.3"} | settings

    def source(name):
        return Source(name=name, sha256=hashlib.sha256(name.encode()).hexdigest())

    def summary(place, label):
        bad = place < faulty
        below = "newly_below" if tested else "below"
        group = below if bad else "untestable" if place == 5 or not rows else "no_shortfall"
        return r.ClassSummary(
            label=label,
            group=group,
            predictor=int(bad),
            critical=label in settings.get("critical_classes", ()),
            reference_rows=90,
            precision=rng.uniform(0.7, 1) if rows else None,
            recall=rng.uniform(0.7, 1) if rows else None,
            confused_with=labels[(place ^ 1) % classes] if rows else None,
            confused_rows=18 if bad else 2,
            mean_credibility=0.41,
            mean_confidence=0.93,
            credibility=histogram(rng, 40, 2) if bad else None,
        )

    def check(name):
        skipped = name in ("sustained_drop", "predictions_differ")
        outcome = "found" if any(f.check == name for f in findings) else "not_run" if skipped else "clear"
        return r.CheckRun(
            check=name,
            question=f"Is there any sign of {name.replace('_', ' ')}?",
            outcome=outcome,
            severity="fail" if "drop" in name else "warn",
            reason="Nothing to compare with." if skipped else None,
        )

    total = 40 * classes
    return r.Result(
        verdict="fail" if faulty else "pass" if labelled else "inconclusive",
        mode=mode,
        change_tested=tested,
        summary="The promise of 90% coverage no longer holds for some classes."
        if faulty
        else "No check found a change.",
        rows=total,
        alpha=0.1,
        accuracy=0.842 if rows else None,
        baseline_accuracy=0.871 if tested else None,
        provider="CPUExecutionProvider",
        detectable_coverage=0.872 if rows else None,
        stories=stories,
        findings=findings,
        counts=r.Counts(
            labelled=rows * classes,
            unlabelled=total - rows * classes,
            unknown=0,
            distinct=total,
            empty_texts=0,
            truncated_texts=3,
            repeated_ids=0,
            reference_rows=7000,
            calibration_rows=3000,
        ),
        checks=[check(name) for name in get_args(Check)],
        curve_alphas=ALPHAS,
        predictors=[predictor(rng, *kind, labels, rows, faulty) for kind in kinds],
        classes=[summary(place, label) for place, label in enumerate(labels)],
        credibility=histogram(rng, 3000, 1.2),
        confidence=histogram(rng, 3000, 0.9),
        flags=[
            r.FlagCount(name=name, rows=found, expected=chance)
            for name, found, chance in (
                ("suspect_label", 61, 22.4),
                ("unfamiliar", 151, 61.6),
                ("ambiguous", 88, 80),
                ("duplicate", 4, None),
            )
        ],
        slices=slices,
        history=history,
        notes=['The column "intent" was read as the label.'],
        limits=[
            "3 texts were longer than the model reads, and only their beginning was judged.",
            "How the rows were chosen for labelling was not stated. The false-alarm rate holds only for rows chosen "
            "as the calibration rows were.",
        ],
        record=r.AuditRecord(
            created=datetime(2026, 6, 1, 6, 30, tzinfo=UTC),
            data=source("may.parquet"),
            model=source("intent-router"),
            baseline=source("baseline") if tested else None,
            reference=source("training.parquet"),
            calibration=source("held_out.parquet"),
            precision="fp32",
            columns={"text": "text", "label": "intent"},
            settings=Settings(**settings).model_dump(mode="json", by_alias=True),
            versions={"confide-audit": "0.1.0", "onnxruntime": "1.24.1", "python": "3.11.7"},
        ),
    )


def example_evidence(result, rows=60, queued=40, texts=TEXTS):
    """Row i has the id t-i, the i-th text and the i-th class, each in turn; it is told to take the next class."""
    labels = [each.label for each in result.classes]
    kinds = [("suspect_label", SWAP), ("unfamiliar", WAVE), ("ambiguous", "Ambiguous rows")]

    def near(row, label, start):
        return [
            Neighbour(id=f"ref-{i}", text=texts[(row + i) % len(texts)], label=label, distance=start + 0.03 * i)
            for i in range(1, 4)
        ]

    def one(row):
        own, other = labels[row % len(labels)], labels[(row + 1) % len(labels)]
        kind, group = kinds[3 * row // queued if row < queued else row % 3]
        return Evidence(
            row=row,
            id=f"t-{row}",
            text=texts[row % len(texts)],
            text_pair=None,
            predicted=other,
            prediction_set=[other],
            label=own if result.counts.labelled else None,
            credibility=(37 * row % 100) / 100,
            confidence=0.97,
            label_p_value=0.004,
            flags=[kind],
            label_error_score=3.1,
            ambiguity_score=0.01,
            novelty_score=0.2,
            suggested_label=None if kind == "unfamiliar" else other,
            kind=kind,
            group=group,
            reason=f"The text reads like {other}, and hardly at all like its label.",
            queue=row + 1 if row < queued else None,
            neighbours_for=near(row, own, 0.3),
            neighbours_against=near(row, other, 0.04),
        )

    return [one(row) for row in range(rows)]


def write_example(folder, result, evidence, pdf=True):
    from auditor.report.render import write_reports

    folder.mkdir(exist_ok=True)
    write_record(folder / r.RESULT_FILE, result)
    write_reports(result, evidence, folder, pdf=pdf)
    return folder
