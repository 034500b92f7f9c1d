"""The examples in docs/scheduling.md, taken from the page and run around a stand-in for the audit."""

import os
import re
import shlex
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest
import typer
import yaml

from auditor import cli

PAGE = (Path(__file__).parents[2] / "docs" / "scheduling.md").read_text(encoding="utf-8")
HASH_LINE = "Manifest SHA-256: " + "ab" * 32
VERDICTS = [0, cli.FAILED, cli.INCONCLUSIVE]
STATUSES = [*VERDICTS, cli.BAD_INPUT, cli.INTERNAL_ERROR, 143]
gnu_date = pytest.mark.skipif(sys.platform != "linux", reason="the examples use GNU date")


def block(heading):
    return re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


def cron():
    """As cron reads an entry: the command ends at the first bare %, and an escaped one loses its backslash."""
    entry = block("cron").splitlines()[-1].split(maxsplit=5)[5]
    return ["sh", "-c", re.split(r"(?<!\\)%", entry)[0].replace(r"\%", "%")], "/srv"


def actions():
    step = yaml.safe_load(block("GitHub Actions"))["jobs"]["audit"]["steps"][0]
    options = ["-eo", "pipefail"] if step.get("shell") == "bash" else ["-e"]
    return ["bash", *options, "-c", step["run"].replace("/opt/confide-audit", "/srv")], step["working-directory"]


def kubernetes():
    [container] = yaml.safe_load(block("Kubernetes"))["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    return container["command"] + container["args"], container["workingDir"]


def last_week():
    return "{}-W{:02}".format(*(date.today() - timedelta(days=7)).isocalendar())


def run_example(example, root, status):
    """`root` stands for /srv. The stand-in always leaves files, as an earlier run into the same folder would have."""
    for name in ("audit", "receipts", "bin"):
        (root / name).mkdir()
    for name in ("audit/confide-audit.toml", "summary", "output"):
        (root / name).touch()
    stand_in = root / "bin" / "confide-audit"
    stand_in.write_text(f"""#!/bin/sh
printf '%s\\n' "$@" > '{root}/arguments'
while [ "$1" != --out ]; do shift || exit 99; done
mkdir -p "$2" && echo page > "$2/summary.md" && echo cases > "$2/junit.xml"
echo '{HASH_LINE if status in VERDICTS else ""}'
exit {status}
""")
    stand_in.chmod(0o755)
    env = {
        "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
        "RUNNER_TEMP": root,
        "GITHUB_WORKSPACE": root,
        "GITHUB_OUTPUT": root / "output",
        "GITHUB_STEP_SUMMARY": root / "summary",
    }
    command, folder = example()
    *command, folder = (part.replace("/srv", str(root)) for part in (*command, folder))
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


@gnu_date
@pytest.mark.parametrize("example", [cron, actions, kubernetes])
def test_the_command_line_reads_each_example_as_last_weeks_audit(example, tmp_path, monkeypatch):
    before, audits = last_week(), []
    run_example(example, tmp_path, 0)
    monkeypatch.chdir(tmp_path / "audit")
    monkeypatch.setattr("auditor.commands.app._audit", lambda *given: audits.append(given) or "fail")
    arguments = (tmp_path / "arguments").read_text().splitlines()

    assert typer.main.get_command(cli.make_app("run")).main(arguments, standalone_mode=False) == cli.FAILED
    [(data, settings)] = audits
    assert settings.period in (before, last_week())
    assert (data, settings.out) == (f"data/{settings.period}.parquet", f"audits/{settings.period}")
    assert (settings.baseline, settings.history) == ("baseline", "history")


def test_the_command_line_reads_the_verify_example():
    name, *arguments = shlex.split(re.search(r"^confide-audit (verify .*)", PAGE, re.MULTILINE)[1])
    assert (
        typer.main.get_command(cli.make_app(name)).commands[name].make_context(name, arguments).params["expect"]
        == "HASH"
    )


@gnu_date
@pytest.mark.parametrize("status", STATUSES)
def test_cron_mails_the_hash_and_the_status(status, tmp_path):
    mail = run_example(cron, tmp_path, status).stdout
    assert mail.endswith(f"Exit status {status}\n")
    assert (HASH_LINE in mail) == (status in VERDICTS)


@gnu_date
@pytest.mark.parametrize("status", STATUSES)
def test_the_workflow_keeps_the_status_and_publishes_only_a_fresh_verdict(status, tmp_path):
    assert run_example(actions, tmp_path, status).returncode == status
    published = [
        (tmp_path / "summary").read_text() == "page\n",
        (tmp_path / "junit.xml").exists(),
        bool(re.fullmatch(f"receipt=.*{HASH_LINE}\n", (tmp_path / "output").read_text())),
    ]
    assert published == [status in VERDICTS] * 3


@gnu_date
@pytest.mark.parametrize("status", STATUSES)
def test_the_pod_keeps_the_status_and_the_hash(status, tmp_path):
    assert run_example(kubernetes, tmp_path, status).returncode == status
    [receipt] = (tmp_path / "receipts").iterdir()
    assert (HASH_LINE in receipt.read_text()) == (status in VERDICTS)


def test_the_cronjob_keeps_its_folders_and_retries_only_a_killed_run():
    cronjob = yaml.safe_load(block("Kubernetes"))
    job = cronjob["spec"]["jobTemplate"]["spec"]
    pod = job["template"]["spec"]
    [container] = pod["containers"]
    assert (cronjob["apiVersion"], cronjob["kind"]) == ("batch/v1", "CronJob")
    assert re.fullmatch(r"[a-z][a-z-]{,50}[a-z]", cronjob["metadata"]["name"])
    assert set(cronjob["spec"]) == {"schedule", "timeZone", "concurrencyPolicy", "jobTemplate"}
    assert re.fullmatch(r"\d+ \d+ \* \* 1", cronjob["spec"]["schedule"])
    assert container["image"]

    final = [cli.FAILED, cli.BAD_INPUT, cli.INTERNAL_ERROR, cli.INCONCLUSIVE]
    codes = {"containerName": container["name"], "operator": "In", "values": sorted(final)}
    assert job["podFailurePolicy"] == {"rules": [{"action": "FailJob", "onExitCodes": codes}]}
    assert job["backoffLimit"] > 0
    assert pod["restartPolicy"] == "Never"

    claims = {volume["name"]: volume["persistentVolumeClaim"]["claimName"] for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: claims[mount["name"]] for mount in container["volumeMounts"]}
    assert mounted[container["workingDir"]] != mounted["/srv/receipts"]


@pytest.mark.tools
def test_the_workflow_passes_actionlint():
    lint = subprocess.run(["actionlint", "-"], input=block("GitHub Actions"), capture_output=True, text=True)
    assert lint.returncode == 0, lint.stdout + lint.stderr


@gnu_date
def test_a_run_that_never_happened_is_noticed(tmp_path):
    watch = ["sh", "-c", block("A run that never happened").replace("/srv", str(tmp_path))]
    assert subprocess.run(watch, capture_output=True).returncode == 1
    (folder := tmp_path / "audit" / "audits" / last_week()).mkdir(parents=True)
    (folder / "result.json").write_text("{}")
    assert subprocess.run(watch).returncode == 0
