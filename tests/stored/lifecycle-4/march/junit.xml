<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="38" failures="3" errors="0">
  <testsuite name="march.parquet" timestamp="2027-01-02T11:12:15" tests="38" failures="3" errors="0" skipped="7">
    <properties>
      <property name="verdict" value="fail" />
      <property name="data_sha256" value="90e5f05c918a21e09eb624481f39daad8a523b1faeb1573317611e7238850419" />
    </properties>
    <testcase classname="audit" name="verdict">
      <failure message="A requirement is broken: recall of fraud. Coverage has dropped for fraud." type="fail">A requirement is broken: recall of fraud. Coverage has dropped for fraud.

Coverage has dropped for fraud
Coverage of fraud was 35.6% (21 of 59) under the knn/classwise sets, against a target of 90%. Accuracy is 91.8% (551 of 600), and was 97.3% at approval. Recall of fraud is 32.2% (22.2% to 43.6%), and must be at least 60%. At approval it was 78.3%. The group has 4 more findings.
Coverage of fraud: chance alone would do this in under 1 in 1,000,000 audits.
The model may be at fault, or the labels may be. This file cannot tell which.
Take up to 50 rows of review.xlsx whose prediction and label differ, and have them relabelled blind. If the model was right, fix the labelling; if not, retrain it.</failure>
    </testcase>
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows" />
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="recall[fraud]&gt;=0.6">
      <failure message="Recall of fraud is 32.2% (22.2% to 43.6%), and must be at least 60%. At approval it was 78.3%." type="fail">Recall of fraud is 32.2% (22.2% to 43.6%), and must be at least 60%. At approval it was 78.3%.
The model may be at fault, or the labels may be. This file cannot tell which.
Take up to 50 rows of review.xlsx whose prediction and label differ, and have them relabelled blind. If the model was right, fix the labelling; if not, retrain it.</failure>
      <system-out>Fail: Recall of fraud is 32.2% (22.2% to 43.6%), and must be at least 60%. At approval it was 78.3%.</system-out>
    </testcase>
    <testcase classname="labels_suspect" name="all rows">
      <skipped message="It applies only to a label audit." />
    </testcase>
    <testcase classname="labels_missing" name="all rows">
      <skipped message="No row was skipped in labelling." />
    </testcase>
    <testcase classname="recall_dropped" name="all rows" />
    <testcase classname="recall_dropped" name="legit" />
    <testcase classname="recall_dropped" name="fraud">
      <system-out>Warning: Recall of fraud is 32.2% (19 of 59). At approval it was 78.3% (36 of 46).</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="legit" />
    <testcase classname="coverage_dropped" name="fraud">
      <failure message="Coverage of fraud was 35.6% (21 of 59) under the knn/classwise sets, against a target of 90%." type="fail">Coverage of fraud was 35.6% (21 of 59) under the knn/classwise sets, against a target of 90%.
The model may be at fault, or the labels may be. This file cannot tell which.
Take up to 50 rows of review.xlsx whose prediction and label differ, and have them relabelled blind. If the model was right, fix the labelling; if not, retrain it.</failure>
      <system-out>Fail: Coverage of fraud was 35.6% (21 of 59) under the knn/classwise sets, against a target of 90%.</system-out>
    </testcase>
    <testcase classname="sustained_drop" name="all rows">
      <skipped message="No earlier run had labels of other rows." />
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="legit" />
    <testcase classname="class_underserved" name="fraud">
      <system-out>Warning: Coverage of fraud was 32.2% (19 of 59) under the entmax/pooled sets, against a target of 90%. At approval it was 78.3% (36 of 46).</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="all rows" />
    <testcase classname="label_swap" name="all rows" />
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="legit" />
    <testcase classname="class_shifted" name="fraud">
      <system-out>Warning: 48 of 59 rows (81.4%) labelled fraud are in the less typical half of that class. At approval 54.3% were.</system-out>
    </testcase>
    <testcase classname="label_noise" name="all rows">
      <system-out>Warning: For 39 of 600 labels (6.5%), the row lies far from the reference rows of that label. At approval it was 1%.</system-out>
    </testcase>
    <testcase classname="accuracy_dropped" name="all rows">
      <system-out>Warning: Accuracy is 91.8% (551 of 600), and was 97.3% at approval.</system-out>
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
    <testcase classname="requirement_undecided" name="recall[fraud]&gt;=0.6" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>