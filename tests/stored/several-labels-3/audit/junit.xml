<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="46" failures="0" errors="0" skipped="9">
  <testsuite name="month.parquet" timestamp="2026-12-30T07:53:01" tests="46" failures="0" errors="0" skipped="9">
    <properties>
      <property name="verdict" value="pass" />
      <property name="data_sha256" value="4bb9992aeee96aabab2a0268753faca16cc2f30386d0ab31ad7226bfa05da132" />
    </properties>
    <testcase classname="audit" name="verdict" />
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows" />
    <testcase classname="labels_amended" name="all rows">
      <skipped message="There is no review or history that knows of an earlier audit." />
    </testcase>
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="recall[threat]&gt;=0.5" />
    <testcase classname="requirement_broken" name="f1&gt;=0.6" />
    <testcase classname="labels_missing" name="all rows">
      <skipped message="No row was skipped in labelling." />
    </testcase>
    <testcase classname="recall_dropped" name="all rows" />
    <testcase classname="recall_dropped" name="hate" />
    <testcase classname="recall_dropped" name="self-harm/intent" />
    <testcase classname="recall_dropped" name="sexual" />
    <testcase classname="recall_dropped" name="spam" />
    <testcase classname="recall_dropped" name="threat" />
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="hate" />
    <testcase classname="coverage_dropped" name="self-harm/intent" />
    <testcase classname="coverage_dropped" name="sexual" />
    <testcase classname="coverage_dropped" name="spam" />
    <testcase classname="coverage_dropped" name="threat" />
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="No history folder was given." />
    </testcase>
    <testcase classname="class_underserved" name="all rows">
      <skipped message="It does not apply to several labels a row." />
    </testcase>
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows">
      <skipped message="It does not apply to several labels a row." />
    </testcase>
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="hate" />
    <testcase classname="class_shifted" name="self-harm/intent" />
    <testcase classname="class_shifted" name="sexual" />
    <testcase classname="class_shifted" name="spam" />
    <testcase classname="class_shifted" name="threat" />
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
    <testcase classname="requirement_undecided" name="recall[threat]&gt;=0.5" />
    <testcase classname="requirement_undecided" name="f1&gt;=0.6" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>