"""An output folder under any sequence of writes, failures, kills and recoveries, against a model of its content."""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from auditor.core import store
from auditor.core.records.base import Stored
from support.worlds import refused

MARKER, OPTIONAL = "result.json", ("report.pdf", "folds")
contents = st.builds(
    lambda text, extras: {MARKER: text, "rows/part": text} | dict.fromkeys(extras, text),
    st.sampled_from("abc"),
    st.sets(st.sampled_from(["report.pdf", "folds/0"])),
)


class Killed(BaseException):
    pass


def files_in(folder):
    names = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in names.items() if not name.startswith((".", store.EARLIER))}


class OutputFolder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.out = self.root / "out"
        self.out.mkdir()
        self.published, self.replaced, self.foreign = {}, [], {}
        self.interrupted = False

    def teardown(self):
        shutil.rmtree(self.root)

    def write(self, content):
        with store.staged_folder(self.out, MARKER, Stored, stale=OPTIONAL, on_kept=lambda kept: None) as draft:
            for name, text in content.items():
                (draft / name).parent.mkdir(exist_ok=True)
                (draft / name).write_text(text)

    def expect(self, content):
        """A folder is archived unless the new one repeats all of it."""
        if not self.published.items() <= content.items():
            self.replaced.append(self.published)
        self.published = content

    def killed_at(self, renames, action):
        """Run the action, and leave the disk as it was just before the rename after so many. Return whether it died."""
        real, snapshot, done = Path.rename, self.root / "snapshot", []

        def rename(source, target):
            if len(done) == renames and not snapshot.exists():
                shutil.copytree(self.out, snapshot)
                raise Killed
            done.append(source)
            return real(source, target)

        try:
            with patch.object(Path, "rename", rename):
                action()
        except Killed:  # a real kill runs no clean-up, so undo any that ran
            shutil.rmtree(self.out)
            snapshot.rename(self.out)
            return True
        return False

    @rule(content=contents, renames=st.integers(0, 14))
    def publish(self, content, renames):
        self.interrupted = self.killed_at(renames, lambda: self.write(content))
        if not self.interrupted:
            self.expect(content)

    @precondition(lambda self: self.interrupted)
    @rule(renames=st.integers(0, 14))
    def recover(self, renames):
        self.interrupted = self.killed_at(renames, lambda: store.recover(self.out))

    @rule()
    def fail_while_writing(self):
        with pytest.raises(ZeroDivisionError), store.staged_folder(self.out, MARKER, Stored) as draft:
            (draft / MARKER).write_text("half")
            raise ZeroDivisionError
        self.interrupted = False

    @rule(text=st.sampled_from("xy"))
    def user_adds_a_file(self, text):
        (self.out / "notes.txt").write_text(text)
        self.foreign["notes.txt"] = text

    @precondition(lambda self: self.foreign)
    @rule()
    def refuse_to_replace_the_users_file(self):
        with refused("foreign_file"):
            self.write({MARKER: "a", "notes.txt": "ours"})
        self.interrupted = False

    @invariant()
    def a_marker_stands_only_beside_a_whole_result(self):
        if not self.interrupted or (self.out / MARKER).exists():
            assert files_in(self.out) == self.published | self.foreign

    @invariant()
    def every_replaced_result_is_kept_once(self):
        if not self.interrupted:
            kept = [sorted(files_in(folder).items()) for folder in self.out.glob(f"{store.EARLIER}/*")]
            assert sorted(map(tuple, kept)) == sorted({tuple(sorted(each.items())) for each in self.replaced})


TestOutputFolder = OutputFolder.TestCase
TestOutputFolder.settings = settings(
    max_examples=60, stateful_step_count=12, derandomize=True, database=None, deadline=None
)
