"""Rows as labelling tools export them, with the fields that each tool writes."""

import json

from auditor.data.labels.cells import read_records
from auditor.data.labels.records import BLANK, LabelValue, Status
from auditor.data.labels.unanimity import unanimous

TIME = "2026-03-31T09:00:00.000000Z"


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows) if path.suffix == ".jsonl" else json.dumps(rows))
    return path


def labels_of(frame):
    """Return what each row's annotators agree on: a label's text, None for a blank, and otherwise the whole value."""
    voted = unanimous(read_records([frame["label"]]))
    values = [voted.values[code] for code in voted.value]
    return [
        None if each == BLANK else each.present[0] if each == LabelValue(each.present[:1]) else each for each in values
    ]


def rejection(label):
    return LabelValue((label,), status=Status.REJECTED)


def studio_task(number, data, *labels):
    """Label Studio's JSON."""
    annotations = [
        {
            "id": 10 * number + person,
            "completed_by": person,
            "result": [
                {
                    "value": {"choices": [label]},
                    "id": "aB3",
                    "from_name": "topic",
                    "to_name": "text",
                    "type": "choices",
                    "origin": "manual",
                }
            ],
            "was_cancelled": False,
            "ground_truth": False,
            "created_at": TIME,
            "updated_at": TIME,
            "draft_created_at": None,
            "lead_time": 2.5,
            "prediction": {},
            "result_count": 1,
            "unique_id": f"u{number}-{person}",
            "import_id": None,
            "last_action": None,
            "task": number,
            "project": 1,
            "updated_by": person,
            "parent_prediction": None,
            "parent_annotation": None,
            "last_created_by": None,
        }
        for person, label in enumerate(labels, 1)
    ]
    return {
        "id": number,
        "annotations": annotations,
        "file_upload": "rows.csv",
        "drafts": [],
        "predictions": [],
        "data": data,
        "meta": {},
        "created_at": TIME,
        "updated_at": TIME,
        "inner_id": number,
        "total_annotations": len(labels),
        "cancelled_annotations": 0,
        "total_predictions": 0,
        "comment_count": 0,
        "unresolved_comment_count": 0,
        "last_comment_updated_at": None,
        "project": 1,
        "updated_by": 1,
        "comment_authors": [],
    }


def studio_row(number, data, label, person=1, question="label"):
    """Label Studio's JSON-MIN, in which the task's number overwrites the id."""
    answer = {"annotator": person, "annotation_id": 10 * number + person, "created_at": TIME, "updated_at": TIME}
    return data | {"id": number, question: label} | answer | {"lead_time": 2.5}


def prodigy_row(number, data, label, answer):
    hashes = {"_input_hash": number, "_task_hash": 100 * number + len(label), "_view_id": "classification"}
    session = {"_timestamp": 1774947600, "_annotator_id": "march-ann", "_session_id": "march-ann"}
    return data | {"label": label} | hashes | {"answer": answer} | session


def argilla_record(number, text, label, status):
    """Argilla 2's `to_json`, in which a response has no status of its own."""
    return {
        "id": str(number),
        "fields": {"text": text},
        "metadata": {},
        "suggestions": {},
        "responses": {"topic": [{"value": label, "user_id": "u"}]},
        "vectors": {},
        "status": status,
        "_server_id": f"s{number}",
    }
