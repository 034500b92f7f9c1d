<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="37" failures="2" errors="0">
  <testsuite name="march.parquet" timestamp="2027-01-02T05:12:21" tests="37" failures="2" errors="0" skipped="7">
    <properties>
      <property name="verdict" value="fail" />
      <property name="data_sha256" value="7c7a969572a736e14fd8caa8b24e103b064a94edee39a0f95b29e8430439b0d7" />
    </properties>
    <testcase classname="audit" name="verdict">
      <failure message="Coverage has dropped for legit." type="fail">Coverage has dropped for legit.

Coverage has dropped for legit
Coverage for legit was 80.3% (weighted, from 247 labels), against a target of 90%.
The model may be at fault, or the labels may be. This file cannot tell which.
Have up to 50 of the disputed rows labelled again, by someone who sees neither the label nor the prediction. If the new labels agree with the model, fix the labelling. If they agree with the old ones, retrain the model.</failure>
    </testcase>
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows" />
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
    <testcase classname="coverage_dropped" name="legit">
      <failure message="Coverage for legit was 80.3% (weighted, from 247 labels), against a target of 90%." type="fail">Coverage for legit was 80.3% (weighted, from 247 labels), against a target of 90%.
The model may be at fault, or the labels may be. This file cannot tell which.
Have up to 50 of the disputed rows labelled again, by someone who sees neither the label nor the prediction. If the new labels agree with the model, fix the labelling. If they agree with the old ones, retrain the model.</failure>
      <system-out>Fail: Coverage for legit was 80.3% (weighted, from 247 labels), against a target of 90%.</system-out>
    </testcase>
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
    <testcase classname="requirement_undecided" name="recall[fraud]&gt;=0.6">
      <system-out>Note: Recall of fraud is 62.4% (40.4% to 80.8%), and must be at least 60%. At approval it was 64.5%.</system-out>
    </testcase>
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>