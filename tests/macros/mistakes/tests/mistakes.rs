//! Compares each case's errors with its `.stderr` file; `TRYBUILD=overwrite` rewrites those.

#[test]
fn each_mistake_names_its_remedy() {
    trybuild::TestCases::new().compile_fail("tests/cases/*.rs");
}
