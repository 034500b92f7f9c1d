<?xml version='1.0' encoding='utf-8'?>
<testsuites name="confide-audit" tests="29" failures="7" errors="0" skipped="1">
  <testsuite name="week2.parquet" timestamp="2026-12-25T15:47:15" tests="29" failures="7" errors="0" skipped="1">
    <properties>
      <property name="verdict" value="fail" />
      <property name="data_sha256" value="20708d2bcfb96f466303e31f03a405f96a2cc8b727faea64c12b76397f11cb68" />
    </properties>
    <testcase classname="audit" name="verdict">
      <failure message="This data does not pass: two classes appear to be mixed up." type="fail" />
    </testcase>
    <testcase classname="coverage_dropped" name="all rows">
      <failure message="Coverage of all labelled rows was 60% (54 of 90), against 90% promised." type="fail" />
      <system-out>Fail: Coverage of all labelled rows was 60% (54 of 90), against 90% promised.</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="film">
      <failure message="Coverage of rows labelled film was 51.6% (16 of 31), against 90% promised." type="fail" />
      <system-out>Fail: Coverage of rows labelled film was 51.6% (16 of 31), against 90% promised.</system-out>
    </testcase>
    <testcase classname="coverage_dropped" name="money" />
    <testcase classname="coverage_dropped" name="post">
      <failure message="Coverage of rows labelled post was 53.3% (16 of 30), against 90% promised." type="fail" />
      <system-out>Fail: Coverage of rows labelled post was 53.3% (16 of 30), against 90% promised.</system-out>
    </testcase>
    <testcase classname="sustained_drop" name="all rows">
      <failure message="In this run (1 run), coverage of all labelled rows has been 66.7% (60 of 90), against 90% promised." type="fail" />
      <system-out>Fail: In this run (1 run), coverage of all labelled rows has been 66.7% (60 of 90), against 90% promised.</system-out>
    </testcase>
    <testcase classname="sustained_drop" name="film">
      <failure message="In this run (1 run), coverage of rows labelled film has been 51.6% (16 of 31), against 90% promised." type="fail" />
      <system-out>Fail: In this run (1 run), coverage of rows labelled film has been 51.6% (16 of 31), against 90% promised.</system-out>
    </testcase>
    <testcase classname="sustained_drop" name="money" />
    <testcase classname="sustained_drop" name="post">
      <failure message="In this run (1 run), coverage of rows labelled post has been 60% (18 of 30), against 90% promised." type="fail" />
      <system-out>Fail: In this run (1 run), coverage of rows labelled post has been 60% (18 of 30), against 90% promised.</system-out>
    </testcase>
    <testcase classname="class_underserved" name="all rows" />
    <testcase classname="class_underserved" name="film">
      <system-out>Warning: Coverage of rows labelled film was 64.5% (20 of 31), against 90% promised. In the baseline it was 100% (41 of 41).</system-out>
    </testcase>
    <testcase classname="class_underserved" name="money" />
    <testcase classname="class_underserved" name="post">
      <system-out>Warning: Coverage of rows labelled post was 53.3% (16 of 30), against 90% promised. In the baseline it was 93.6% (44 of 47).</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="all rows" />
    <testcase classname="slice_underserved" name="channel=web">
      <system-out>Warning: Coverage where channel is web was 57.8% (26 of 45), against 90% promised. In the baseline it was 88.3% (53 of 60).</system-out>
    </testcase>
    <testcase classname="slice_underserved" name="channel=app">
      <system-out>Warning: Coverage where channel is app was 62.2% (28 of 45), against 90% promised. In the baseline it was 93.3% (56 of 60).</system-out>
    </testcase>
    <testcase classname="label_swap" name="all rows">
      <system-out>Warning: 0 of 29 rows labelled money read like post, and 12 of 30 labelled post read like money. About 0 in all would be normal.
Warning: 11 of 31 rows labelled film read like post, and 0 of 30 labelled post read like film. About 0 in all would be normal.</system-out>
    </testcase>
    <testcase classname="class_shifted" name="all rows" />
    <testcase classname="class_shifted" name="film" />
    <testcase classname="class_shifted" name="money" />
    <testcase classname="class_shifted" name="post" />
    <testcase classname="label_noise" name="all rows">
      <system-out>Warning: 30 of 90 rows (33.3%) have a label that fits their text very badly. About 1 would be normal.</system-out>
    </testcase>
    <testcase classname="accuracy_dropped" name="all rows">
      <system-out>Warning: The model agrees with the label on 60 of 90 rows (66.7%). On baseline rows of the same classes it was 100%.</system-out>
    </testcase>
    <testcase classname="unfamiliar_inputs" name="all rows" />
    <testcase classname="credibility_shift" name="all rows" />
    <testcase classname="unknown_labels" name="all rows" />
    <testcase classname="calibration_overlap" name="all rows" />
    <testcase classname="predictions_differ" name="all rows">
      <skipped message="No logged predictions were given." />
    </testcase>
    <testcase classname="class_mix_changed" name="all rows" />
  </testsuite>
</testsuites>