<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="37" failures="0" errors="0" skipped="10">
  <testsuite name="march.parquet" timestamp="2026-12-29T15:54:18" tests="37" failures="0" errors="0" skipped="10">
    <properties>
      <property name="verdict" value="pass" />
      <property name="data_sha256" value="50762ec21bf6ef316b56e72661e4e302356472077c1128c19b872150cef14d77" />
    </properties>
    <testcase classname="audit" name="verdict" />
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows">
      <skipped message="There is no review or history that knows of an earlier audit." />
    </testcase>
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="recall[fraud]&gt;=0.6" />
    <testcase classname="labels_missing" name="all rows">
      <skipped message="No row was skipped in labelling." />
    </testcase>
    <testcase classname="recall_dropped" name="all rows" />
    <testcase classname="recall_dropped" name="legit" />
    <testcase classname="recall_dropped" name="fraud" />
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="legit" />
    <testcase classname="coverage_dropped" name="fraud" />
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="No history folder was given." />
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="legit" />
    <testcase classname="class_underserved" name="fraud" />
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows" />
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="legit" />
    <testcase classname="class_shifted" name="fraud" />
    <testcase classname="label_noise" name="all rows" />
    <testcase classname="accuracy_dropped" name="all rows" />
    <testcase classname="new_topic" name="all rows">
      <skipped message="The file or the baseline has no texts." />
    </testcase>
    <testcase classname="unfamiliar_inputs" name="all rows" />
    <testcase classname="credibility_shift" name="all rows" />
    <testcase classname="unknown_labels" name="all rows" />
    <testcase classname="unknown_answers" name="all rows">
      <skipped message="No logged answers were audited." />
    </testcase>
    <testcase classname="calibration_overlap" name="all rows">
      <skipped message="There is no second file whose rows can be recognised." />
    </testcase>
    <testcase classname="predictions_differ" name="all rows">
      <skipped message="No logged predictions were given." />
    </testcase>
    <testcase classname="class_vanished" name="all rows" />
    <testcase classname="rules_set_aside" name="all rows">
      <skipped message="No rule was set aside." />
    </testcase>
    <testcase classname="requirement_undecided" name="recall[fraud]&gt;=0.6" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>