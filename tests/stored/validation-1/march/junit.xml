<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="45" failures="0" errors="0">
  <testsuite name="march.parquet" timestamp="2027-01-02T15:55:22" tests="45" failures="0" errors="0" skipped="11">
    <properties>
      <property name="verdict" value="pass" />
      <property name="data_sha256" value="ccf11dff63ebaf79704bf41d96f691cd3319393b6fbd89c56101f84aa2108012" />
    </properties>
    <testcase classname="audit" name="verdict" />
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows" />
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="stability[typos]&gt;=0.8" />
    <testcase classname="broken_on_first_labels" name="all rows">
      <skipped message="There are no trusted labels from a recheck." />
    </testcase>
    <testcase classname="labels_wrong" name="all rows">
      <skipped message="It applies only to a label audit." />
    </testcase>
    <testcase classname="labels_suspect" name="all rows">
      <skipped message="It applies only to a label audit." />
    </testcase>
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
      <skipped message="No earlier run had labels of other rows." />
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
    <testcase classname="trusted_accuracy_dropped" name="all rows">
      <skipped message="There are no trusted labels from a recheck." />
    </testcase>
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
    <testcase classname="requirement_undecided" name="stability[typos]&gt;=0.8" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>