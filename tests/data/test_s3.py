"""Audits of s3:// URLs, against a real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pyarrow import fs

from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from auditor.data.files.locations import find_files
from support.worlds import read_whole, refused

pytestmark = pytest.mark.cluster

PORT, KEY, SECRET, REGION = 18333, "auditor", "made-up-for-this-test", "us-east-1"
ENDPOINT = f"http://127.0.0.1:{PORT}"
LOGGED = Columns(logits_column="logits")


def logged(seed, rows=600):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    logits = rng.normal(size=(rows, 3)) + 2.5 * np.eye(3)[labels]
    return pl.DataFrame(
        {"text": [f"{seed}-{i}" for i in range(rows)], "label": np.array(list("abc"))[labels], "logits": logits}
    )


@pytest.fixture(scope="module")
def s3():
    """A client of the server, and the environment through which the program finds it."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this inside `unshare -n`"
    # Not tmp_path: the path of a Unix socket must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": ENDPOINT,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(name, value)
        user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = (
            f"weed server -ip=127.0.0.1 -dir=. -master.telemetry=false -master.volumeSizeLimitMB=16 -volume.max=32 "
            f"-filer.localSocket=filer.sock -s3 -s3.port={PORT} -s3.config=s3.json -s3.localSocket=s3.sock"
        )
        log = Path(folder, "log")
        with log.open("w") as output:
            server = subprocess.Popen(command.split(), cwd=folder, stdout=output, stderr=output)
        try:
            client = fs.S3FileSystem(
                access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=ENDPOINT, allow_bucket_creation=True
            )
            deadline = time.monotonic() + 120
            while True:
                try:
                    client.create_dir("audits")
                    put(client, "ready", b"yes")
                    break
                except OSError:
                    assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                    time.sleep(0.5)
            yield client
        finally:
            server.kill()
            server.wait()


def put(client, key, content):
    with client.open_output_stream(f"audits/{key}") as stream:
        stream.write(content)


def upload(client, folder):
    for path in folder.rglob("*"):
        if path.is_file():
            put(client, path.relative_to(folder).as_posix(), path.read_bytes())


def test_an_audit_from_s3_equals_the_audit_from_disk(s3, tmp_path):
    logged(1).write_parquet(tmp_path / "calibration.parquet")
    logged(2).write_parquet(tmp_path / "month", partition_by="label")
    (tmp_path / "month" / "_SUCCESS").touch()
    upload(s3, tmp_path)
    for out, start in (("disk", tmp_path), ("s3", "s3://audits")):
        command = [Path(sys.executable).with_name("confide-audit"), "run", f"{start}/month", "--out", out]
        command += ["--calibration", f"{start}/calibration.parquet", "--logits-column", "logits", "--classes", "a,b,c"]
        done = subprocess.run([*command, "--no-pdf"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
    disk, remote = (pl.read_parquet(tmp_path / out / "rows.parquet") for out in ("disk", "s3"))
    assert len(remote) == 600
    assert remote.equals(disk)
    assert "s3://audits/month" in (tmp_path / "s3" / "result.json").read_text()


@pytest.mark.parametrize("name", ["forms/a b.csv", "forms/a.jsonl", "forms/a.xlsx", "forms/*.csv"])
def test_other_formats_and_globs(s3, tmp_path, name):
    frame = logged(3, rows=5).drop("logits")
    (tmp_path / "forms").mkdir()
    frame.write_csv(tmp_path / "forms/a b.csv")
    frame.write_ndjson(tmp_path / "forms/a.jsonl")
    frame.write_excel(tmp_path / "forms/a.xlsx")
    upload(s3, tmp_path)
    data = open_dataset(f"s3://audits/{name}", Columns())
    assert read_whole(data).frame.drop("id").equals(frame)
    assert data.source.sha256 == open_dataset(tmp_path / name, Columns()).source.sha256
    assert data.source.path == f"s3://audits/{name}"


def test_an_object_that_is_replaced_or_cut_short_is_named_unless_it_was_read_already(s3, tmp_path, monkeypatch):
    logged(4).write_parquet(tmp_path / "a.parquet")
    content = (tmp_path / "a.parquet").read_bytes()
    put(s3, "parts/a.parquet", content)
    put(s3, "parts/b.parquet", content)
    held = open_dataset("s3://audits/parts/", LOGGED)
    monkeypatch.setattr("auditor.data.files.parts.SMALL_FILE", 0)
    data = open_dataset("s3://audits/parts/", LOGGED)
    sha256 = data.source.sha256
    put(s3, "parts/b.parquet", content[:-100])
    assert (len(read_whole(held)), held.source.sha256) == (1200, sha256)
    with refused("file_changed") as changed:
        read_whole(data)
    with refused("unreadable_file") as cut_short:
        open_dataset("s3://audits/parts", LOGGED)
    assert changed.value.values["file"] == cut_short.value.values["file"] == "s3://audits/parts/b.parquet"


def test_a_prefix_has_the_files_of_the_folder_and_a_log_below_it_is_found(s3, tmp_path):
    for name in ("a", "b/a", "b/c/d", "b-2/a", "_day=1/a", ".git/a", "b/_temporary/d", "notes.md/a"):
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(name)
    upload(s3, tmp_path)
    for source in ("tree", "tree/b*", "tree/**/d", "tree/*/a"):
        remote, local = (find_files(f"{start}/{source}").files for start in ("s3://audits", tmp_path))
        assert [(file.relative, file.sha256()) for file in remote] == [(file.relative, file.sha256()) for file in local]
    put(s3, "tree/b/_delta_log/0.json", b"{}")
    with refused("table_with_log"):
        find_files("s3://audits/tree")


@pytest.mark.parametrize("url", ["s3://audits/none.parquet", "s3://no-bucket/a.parquet"])
def test_nothing_there(s3, url):
    with refused("no_such_file") as caught:
        open_dataset(url, LOGGED)
    assert caught.value.values["file"] == url


def test_a_mistyped_secret(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with refused("cannot_open") as caught:
        open_dataset("s3://audits/ready", LOGGED)
    assert "AWS credentials" in str(caught.value)
