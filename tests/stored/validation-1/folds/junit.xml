<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="36" failures="0" errors="0">
  <testsuite name="march.parquet" timestamp="2027-01-02T15:55:25" tests="36" failures="0" errors="0" skipped="27">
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
    <testcase classname="labels_amended" name="all rows">
      <skipped message="There is no review or history that knows of an earlier audit." />
    </testcase>
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="all rows">
      <skipped message="No rule was given." />
    </testcase>
    <testcase classname="broken_on_first_labels" name="all rows">
      <skipped message="No rule was given." />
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
    <testcase classname="recall_dropped" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="coverage_dropped" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="film" />
    <testcase classname="class_underserved" name="money" />
    <testcase classname="class_underserved" name="post" />
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="class_shifted" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="label_noise" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="accuracy_dropped" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="trusted_accuracy_dropped" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="new_topic" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="unfamiliar_inputs" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="credibility_shift" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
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
    <testcase classname="class_vanished" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="rules_set_aside" name="all rows">
      <skipped message="No rule was set aside." />
    </testcase>
    <testcase classname="requirement_undecided" name="all rows">
      <skipped message="No rule was given." />
    </testcase>
    <testcase classname="predictions_shifted" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
    <testcase classname="class_mix_changed" name="all rows">
      <skipped message="There is no baseline to compare with." />
    </testcase>
  </testsuite>
</testsuites>