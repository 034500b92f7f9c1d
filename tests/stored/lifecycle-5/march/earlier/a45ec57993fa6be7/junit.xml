<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="43" failures="3" errors="0">
  <testsuite name="march.parquet" timestamp="2027-01-02T14:26:46" tests="43" failures="3" errors="0" skipped="10">
    <properties>
      <property name="verdict" value="fail" />
      <property name="data_sha256" value="a3ea1cc7c40e2408915eb8c44328f5a6acad48964100b4ee8e36492d3752075b" />
    </properties>
    <testcase classname="audit" name="verdict">
      <failure message="A requirement is broken: recall of fraud. Coverage has dropped for fraud." type="fail">A requirement is broken: recall of fraud. Coverage has dropped for fraud.

Coverage has dropped for fraud
Coverage of fraud was 51.7% (45 of 87) under the entmax/classwise sets, against a target of 90%. Accuracy is 91% (546 of 600), and was 96.5% at approval. Recall of fraud is 51.7% (42.4% to 61%), and must be at least 70%. Over the last 2 runs it is 59.5% (52.4% to 66.2%). At approval it was 79.3%. The group has 4 more findings.
Coverage of fraud: chance alone would do this in under 1 in 1,000,000 audits.
More likely the labels: their mix has shifted, while the rows and the model's predictions look as before.
Run `confide-audit sample march --rows 100 --out march-recheck.xlsx`, have your most reliable judge label that sheet, and audit again with it under --labels too.</failure>
    </testcase>
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows" />
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="recall[fraud]&gt;=0.7">
      <failure message="Recall of fraud is 51.7% (42.4% to 61%), and must be at least 70%. Over the last 2 runs it is 59.5% (52.4% to 66.2%). At approval it was 79.3%." type="fail">Recall of fraud is 51.7% (42.4% to 61%), and must be at least 70%. Over the last 2 runs it is 59.5% (52.4% to 66.2%). At approval it was 79.3%.
More likely the labels: their mix has shifted, while the rows and the model's predictions look as before.
Run `confide-audit sample march --rows 100 --out march-recheck.xlsx`, have your most reliable judge label that sheet, and audit again with it under --labels too.</failure>
      <system-out>Fail: Recall of fraud is 51.7% (42.4% to 61%), and must be at least 70%. Over the last 2 runs it is 59.5% (52.4% to 66.2%). At approval it was 79.3%.</system-out>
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
    <testcase classname="recall_dropped" name="fraud">
      <system-out>Warning: Recall of fraud is 51.7% (45 of 87). At approval it was 79.3% (weighted, from 144 labels).</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="all rows" />
    <testcase classname="coverage_dropped" name="legit" />
    <testcase classname="coverage_dropped" name="fraud">
      <failure message="Coverage of fraud was 51.7% (45 of 87) under the entmax/classwise sets, against a target of 90%." type="fail">Coverage of fraud was 51.7% (45 of 87) under the entmax/classwise sets, against a target of 90%.
More likely the labels: their mix has shifted, while the rows and the model's predictions look as before.
Run `confide-audit sample march --rows 100 --out march-recheck.xlsx`, have your most reliable judge label that sheet, and audit again with it under --labels too.</failure>
      <system-out>Fail: Coverage of fraud was 51.7% (45 of 87) under the entmax/classwise sets, against a target of 90%.</system-out>
    </testcase>
    <testcase classname="sustained_drop" name="all rows" />
    <testcase classname="sustained_drop" name="legit" />
    <testcase classname="sustained_drop" name="fraud" />
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="legit" />
    <testcase classname="class_underserved" name="fraud">
      <system-out>Warning: Coverage of fraud was 51.7% (45 of 87) under the entmax/pooled sets, against a target of 90%. At approval it was 81.4% (57 of 70).</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="all rows">
      <skipped message="No slice column was given." />
    </testcase>
    <testcase classname="label_swap" name="all rows" />
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="legit" />
    <testcase classname="class_shifted" name="fraud">
      <system-out>Warning: 62 of 87 rows (71.3%) labelled fraud are in the less typical half of that class. At approval 55.7% were.</system-out>
    </testcase>
    <testcase classname="label_noise" name="all rows">
      <system-out>Warning: For 40 of 600 labels (6.7%), the row lies far from the reference rows of that label. At approval it was 0.9%.</system-out>
    </testcase>
    <testcase classname="accuracy_dropped" name="all rows">
      <system-out>Warning: Accuracy is 91% (546 of 600), and was 96.5% at approval.</system-out>
    </testcase>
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
    <testcase classname="requirement_undecided" name="recall[fraud]&gt;=0.7" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>