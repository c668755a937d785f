use proc_macro2::{Ident, Span};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Part, Step, parse};

fn text(text: &str) -> Part<String> {
    Part::Text(text.to_owned())
}

fn placeholder(root: &str, steps: &[Step], hashed: bool) -> Part<String> {
    Part::Placeholder {
        root: root.to_owned(),
        steps: steps.to_vec(),
        hashed,
    }
}

#[test]
fn reads_every_form() {
    let steps = [
        Step::Field("type".into()),
        Step::Index(0),
        Step::Index(1),
        Step::Call("id".into()),
    ];
    assert_eq!(
        parse("{a}<<<self.r#type.0.1.id()>>:< phone : hash >").unwrap(),
        [
            text("{a}<"),
            placeholder("self", &steps, false),
            text(">:"),
            placeholder("phone", &[], true)
        ]
    );
}

#[test]
fn an_error_quotes_the_placeholder_and_says_what_is_wrong() {
    for (template, start) in [
        ("a:<id", "`<id` is not closed"),
        ("<a:<b>", "`<a:` is not closed"),
        ("a<", "`<` is not closed"),
        ("<>", "`<>` does not start"),
        ("<0>", "`<0>` does not start"),
        ("<now()>", "`<now()>` does not start"),
        ("<a + b>", "`<a + b>` does not start"),
        ("<a\u{1b}>", "`<a\\u{1b}>` does not start"),
        ("<a.>", "`<a.>` is not a valid"),
        ("<a.get(1)>", "`<a.get(1)>` is not a valid"),
        ("<a.self>", "`<a.self>` is not a valid"),
        ("<a.4294967296>", "`<a.4294967296>` is not a valid"),
        ("<a:?>", "`<a:?>` has an unknown modifier"),
        ("<a:hash:hash>", "`<a:hash:hash>` has an unknown modifier"),
    ] {
        let error = parse(template).unwrap_err();
        assert!(error.starts_with(start), "{template}: {error}");
    }
}

fn print(parts: &[Part<String>]) -> String {
    let print_step = |step: &Step| match step {
        Step::Field(name) => format!(".{name}"),
        Step::Index(index) => format!(".{index}"),
        Step::Call(name) => format!(".{name}()"),
    };
    let print_part = |part: &Part<String>| match part {
        Part::Text(text) => text.replace('<', "<<"),
        Part::Placeholder {
            root,
            steps,
            hashed,
        } => {
            let steps: String = steps.iter().map(print_step).collect();
            format!("<{root}{steps}{}>", if *hashed { ":hash" } else { "" })
        }
    };
    parts.iter().map(print_part).collect()
}

fn any_text() -> impl Strategy<Value = String> {
    vec(prop_oneof![Just('<'), Just('>'), any::<char>()], 0..8).prop_map(String::from_iter)
}

/// Placeholders with optional text before each.
fn any_parts() -> impl Strategy<Value = Vec<Part<String>>> {
    let name = || "_?[a-zé名][a-z0-9_]{0,2}".boxed();
    let step = prop_oneof![
        name().prop_map(Step::Field),
        any::<u32>().prop_map(Step::Index),
        name().prop_map(Step::Call),
    ];
    let pair = (any_text(), name(), vec(step, 0..4), any::<bool>()).prop_map(
        |(before, root, steps, hashed)| [text(&before), placeholder(&root, &steps, hashed)],
    );
    vec(pair, 0..4).prop_map(|pairs| {
        pairs
            .into_iter()
            .flatten()
            .filter(|part| *part != text(""))
            .collect()
    })
}

/// Pieces of the syntax in any order, which get much further into the parser than random letters.
fn near_miss() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "<",
        ">",
        "<<",
        ".",
        ":",
        ":hash",
        "()",
        "(",
        "r#",
        "self",
        "Self",
        "crate",
        "type",
        "_",
        "id",
        "0",
        "99999999999",
        " ",
        "{",
        "é",
        ".id",
        ".0",
    ];
    let piece = || {
        prop_oneof![
            9 => proptest::sample::select(PIECES).prop_map(str::to_owned),
            1 => any::<char>().prop_map(String::from),
        ]
    };
    let bracketed = vec(piece(), 0..4).prop_map(|inside| format!("<a{}>", inside.concat()));
    vec(prop_oneof![piece(), bracketed], 0..6).prop_map(|pieces| pieces.concat())
}

/// The expansion makes raw identifiers of all names but `self`, which panics on an invalid one.
fn make_identifiers(part: &Part<String>) {
    let Part::Placeholder { root, steps, .. } = part else {
        return;
    };
    let members = steps.iter().filter_map(|step| match step {
        Step::Field(name) | Step::Call(name) => Some(name),
        Step::Index(_) => None,
    });
    for name in members.chain(Some(root).filter(|root| *root != "self")) {
        Ident::new_raw(name, Span::call_site());
    }
}

proptest! {
    // `PROPTEST_CASES` raises the number of cases.
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn printed_parts_parse_back(parts in any_parts()) {
        prop_assert_eq!(parse(&print(&parts)), Ok(parts));
    }

    #[test]
    fn any_text_can_be_escaped(plain in any_text()) {
        let expected = if plain.is_empty() { vec![] } else { vec![text(&plain)] };
        prop_assert_eq!(parse(&plain.replace('<', "<<")), Ok(expected));
    }

    #[test]
    fn any_input_gives_usable_parts_or_a_remedy(template in near_miss()) {
        match parse(&template) {
            Ok(parts) => {
                parts.iter().for_each(make_identifiers);
                prop_assert_eq!(parse(&print(&parts)), Ok(parts));
            }
            Err(message) => {
                prop_assert!(message.starts_with("`<") && message.contains("; "), "{}", message);
                prop_assert!(!message.contains(char::is_control), "{:?}", message);
            }
        }
    }
}
