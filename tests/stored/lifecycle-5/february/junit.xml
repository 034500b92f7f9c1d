<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="41" failures="0" errors="0">
  <testsuite name="february.parquet" timestamp="2027-01-02T14:26:45" tests="41" failures="0" errors="0" skipped="13">
    <properties>
      <property name="verdict" value="pass" />
      <property name="data_sha256" value="4faa2ed00c75deefa41b058cb2989f3082f77b782a1aed7c198248f6e5d2fd7b" />
    </properties>
    <testcase classname="audit" name="verdict" />
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows" />
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="recall[fraud]&gt;=0.7">
      <skipped message="The labels do not decide whether this requirement is met." />
    </testcase>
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
    <testcase classname="recall_dropped" name="legit" />
    <testcase classname="recall_dropped" name="fraud" />
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="legit" />
    <testcase classname="coverage_dropped" name="fraud" />
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="No earlier run had labels of other rows." />
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="legit" />
    <testcase classname="class_underserved" name="fraud">
      <system-out>Note: Coverage of fraud was 49.2% (30 of 61) under the knn/pooled sets, against a target of 90%. At approval it was 55.7% (39 of 70), so this may not be new.</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows" />
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="legit" />
    <testcase classname="class_shifted" name="fraud" />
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
    <testcase classname="requirement_undecided" name="recall[fraud]&gt;=0.7">
      <skipped message="The labels do not decide whether this requirement is met." />
      <system-out>Note: Recall of fraud is 70.5% (59.4% to 80%), and must be at least 70%. At approval it was 79.3%.</system-out>
    </testcase>
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>