<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="46" failures="4" errors="0" skipped="5">
  <testsuite name="week2.parquet" timestamp="2026-12-29T15:54:15" tests="46" failures="4" errors="0" skipped="5">
    <properties>
      <property name="verdict" value="fail" />
      <property name="data_sha256" value="b7f3c9c7cf1b879576056faa4ba7d11f4b764fd5f53cbf57483964a8eb6993cc" />
    </properties>
    <testcase classname="audit" name="verdict">
      <failure message="A requirement is broken: accuracy. Two classes appear to be mixed up: film and money; film and post." type="fail">A requirement is broken: accuracy. Two classes appear to be mixed up: film and money; film and post.

Two classes appear to be mixed up: film and money
0 of 27 rows labelled film are taken for money, and 14 of 29 labelled money for film. Hardly any would be normal. Accuracy is 66.7% (60 of 90), and was 100% at approval. Of the rows that are money, the model finds 51.7% (15 of 29). At approval it found 100% (32 of 32). Of the rows that are film, the model finds 63% (17 of 27). At approval it found 100% (41 of 41). Coverage was 61.1% (55 of 90) overall, 51.7% (15 of 29) for money and 51.9% (14 of 27) for film, against a target of 90%. The fall shows in these slices: channel=app and channel=web.
More likely the labels: one pair is affected, while its rows and the model's answers look as before.
Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the right answer itself has changed, teach the model the new one.

Two classes appear to be mixed up: film and post
10 of 27 rows labelled film are taken for post, and 0 of 34 labelled post for film. Hardly any would be normal. Of the rows that are post, the model finds 82.4% (28 of 34). At approval it found 100% (47 of 47).
More likely the labels: one pair is affected, while its rows and the model's answers look as before.
Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the right answer itself has changed, teach the model the new one.</failure>
    </testcase>
    <testcase classname="repeated_rows" name="all rows" />
    <testcase classname="uninformative" name="all rows" />
    <testcase classname="labels_not_representative" name="all rows">
      <skipped message="Either every row has a label, or none has." />
    </testcase>
    <testcase classname="labels_amended" name="all rows" />
    <testcase classname="too_good" name="all rows" />
    <testcase classname="requirement_broken" name="accuracy&gt;=0.85">
      <failure message="Accuracy is 66.7% (57.6% to 74.9%), and must be at least 85%. Over the last 2 runs it is 83.3% (78.1% to 87.7%). At approval it was 100%." type="fail">Accuracy is 66.7% (57.6% to 74.9%), and must be at least 85%. Over the last 2 runs it is 83.3% (78.1% to 87.7%). At approval it was 100%.
More likely the labels: one pair is affected, while its rows and the model's answers look as before.
Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the right answer itself has changed, teach the model the new one.</failure>
      <system-out>Fail: Accuracy is 66.7% (57.6% to 74.9%), and must be at least 85%. Over the last 2 runs it is 83.3% (78.1% to 87.7%). At approval it was 100%.</system-out>
    </testcase>
    <testcase classname="labels_missing" name="all rows">
      <skipped message="No row was skipped in labelling." />
    </testcase>
    <testcase classname="recall_dropped" name="all rows" />
    <testcase classname="recall_dropped" name="film">
      <system-out>Warning: Of the rows that are film, the model finds 63% (17 of 27). At approval it found 100% (41 of 41).</system-out>
    </testcase>
    <testcase classname="recall_dropped" name="money">
      <system-out>Warning: Of the rows that are money, the model finds 51.7% (15 of 29). At approval it found 100% (32 of 32).</system-out>
    </testcase>
    <testcase classname="recall_dropped" name="post">
      <system-out>Warning: Of the rows that are post, the model finds 82.4% (28 of 34). At approval it found 100% (47 of 47).</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="all rows">
      <failure message="Coverage overall was 61.1% (55 of 90), against a target of 90%." type="fail">Coverage overall was 61.1% (55 of 90), against a target of 90%.
More likely the labels: one pair is affected, while its rows and the model's answers look as before.
Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the right answer itself has changed, teach the model the new one.</failure>
      <system-out>Fail: Coverage overall was 61.1% (55 of 90), against a target of 90%.</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="film">
      <system-out>Warning: Coverage for film was 51.9% (14 of 27), against a target of 90%.</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="money">
      <system-out>Warning: Coverage for money was 51.7% (15 of 29), against a target of 90%.</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="post" />
    <testcase classname="sustained_drop" name="all rows" />
    <testcase classname="sustained_drop" name="film" />
    <testcase classname="sustained_drop" name="money" />
    <testcase classname="sustained_drop" name="post" />
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="film">
      <system-out>Warning: Coverage for film was 51.9% (14 of 27), against a target of 90%. At approval it was 82.9% (34 of 41).</system-out>
    </testcase>
    <testcase classname="class_underserved" name="money">
      <system-out>Warning: Coverage for money was 51.7% (15 of 29), against a target of 90%. At approval it was 96.9% (31 of 32).</system-out>
    </testcase>
    <testcase classname="class_underserved" name="post" />
    <testcase classname="slice_underserved" name="all rows" />
    <testcase classname="slice_underserved" name="channel=app">
      <system-out>Warning: Coverage where channel is app was 60% (27 of 45), against a target of 90%.</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="channel=web">
      <system-out>Warning: Coverage where channel is web was 62.2% (28 of 45), against a target of 90%.</system-out>
    </testcase>
    <testcase classname="label_swap" name="all rows">
      <system-out>Warning: 0 of 27 rows labelled film are taken for money, and 14 of 29 labelled money for film. Hardly any would be normal.
Warning: 10 of 27 rows labelled film are taken for post, and 0 of 34 labelled post for film. Hardly any would be normal.</system-out>
    </testcase>
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="film" />
    <testcase classname="class_shifted" name="money">
      <system-out>Warning: 23 of 29 rows (79.3%) labelled money lie on the far side of that class. At approval 50% did.</system-out>
    </testcase>
    <testcase classname="class_shifted" name="post" />
    <testcase classname="label_noise" name="all rows">
      <system-out>Warning: Of the labelled rows, 34.4% lie far from the reference rows of their label. About 0.7% would be normal.</system-out>
    </testcase>
    <testcase classname="accuracy_dropped" name="all rows">
      <failure message="Accuracy is 66.7% (60 of 90), and was 100% at approval." type="fail">Accuracy is 66.7% (60 of 90), and was 100% at approval.
More likely the labels: one pair is affected, while its rows and the model's answers look as before.
Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the right answer itself has changed, teach the model the new one.</failure>
      <system-out>Fail: Accuracy is 66.7% (60 of 90), and was 100% at approval.</system-out>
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
    <testcase classname="requirement_undecided" name="accuracy&gt;=0.85" />
    <testcase classname="predictions_shifted" name="all rows" />
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>