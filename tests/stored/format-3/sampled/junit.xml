<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="41" failures="0" errors="0" skipped="7">
  <testsuite name="week3.parquet" timestamp="2026-12-29T15:54:16" tests="41" failures="0" errors="0" skipped="7">
    <properties>
      <property name="verdict" value="pass" />
      <property name="data_sha256" value="1b9fe5aece8e652160d8ffe33284774d3c1515212f17986cc953e6225dbb4573" />
    </properties>
    <testcase classname="audit" name="verdict" />
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows" />
    <testcase classname="labels_amended" name="all rows">
      <skipped message="There is no review or history that knows of an earlier audit." />
    </testcase>
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="accuracy&gt;=0.85" />
    <testcase classname="labels_missing" name="all rows">
      <skipped message="No row was skipped in labelling." />
    </testcase>
    <testcase classname="recall_dropped" name="all rows" />
    <testcase classname="recall_dropped" name="film" />
    <testcase classname="recall_dropped" name="money" />
    <testcase classname="recall_dropped" name="post" />
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="film" />
    <testcase classname="coverage_dropped" name="money" />
    <testcase classname="coverage_dropped" name="post" />
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="No history folder was given." />
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="film" />
    <testcase classname="class_underserved" name="money" />
    <testcase classname="class_underserved" name="post" />
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows" />
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="film" />
    <testcase classname="class_shifted" name="money" />
    <testcase classname="class_shifted" name="post" />
    <testcase classname="label_noise" name="all rows" />
    <testcase classname="accuracy_dropped" name="all rows" />
    <testcase classname="new_topic" name="all rows" />
    <testcase classname="unfamiliar_inputs" name="all rows" />
    <testcase classname="credibility_shift" name="all rows" />
    <testcase classname="unknown_labels" name="all rows" />
    <testcase classname="unknown_answers" name="all rows">
      <skipped message="No logged answers were audited." />
    </testcase>
    <testcase classname="calibration_overlap" name="all rows" />
    <testcase classname="predictions_differ" name="all rows">
      <skipped message="No logged predictions were given." />
    </testcase>
    <testcase classname="class_vanished" name="all rows" />
    <testcase classname="rules_set_aside" name="all rows">
      <skipped message="No rule was set aside." />
    </testcase>
    <testcase classname="requirement_undecided" name="accuracy&gt;=0.85" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>