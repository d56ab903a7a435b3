use fastrand::Rng;
use proc_macro2::Span;

use super::{Piece, Placeholder, identifier, parse_template};

const SEEDS: u64 = 3_000;
const CHARACTERS: &str = "{{{}}}::..$*<>^#?0 1ar_é²🔒\n\"\\(";
const NAMES: [&str; 7] = ["id", "order", "type", "_x", "größe", "PREFIX", "x9"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_text(rng: &mut Rng, length: usize) -> String {
    let characters: Vec<char> = CHARACTERS.chars().collect();
    (0..length).map(|_| pick(rng, &characters)).collect()
}

fn random_count(rng: &mut Rng, counts: &mut Vec<String>) -> String {
    if rng.bool() {
        return rng.u8(1..).to_string();
    }
    let name = pick(rng, &NAMES);
    counts.push(name.to_owned());
    format!("{name}$")
}

fn random_placeholder(rng: &mut Rng) -> Placeholder {
    let path = (0..rng.usize(1..4)).map(|_| pick(rng, &NAMES).to_owned()).collect();
    let fields = (0..rng.usize(..3)).map(|_| pick(rng, &["id", "0", "12"]).to_owned()).collect();
    let (mut spec, mut counts) = (String::new(), Vec::new());
    if rng.bool() {
        spec += &random_text(rng, 1);
        spec += pick(rng, &["<", "^", ">"]);
    }
    spec += pick(rng, &["", "+", "#", "0", "#0"]);
    if rng.bool() {
        spec += &random_count(rng, &mut counts);
    }
    if rng.bool() {
        spec += &format!(".{}", random_count(rng, &mut counts));
    }
    // A spec is never empty: as in `format!`, `{id:}>` would read the brace as a fill.
    spec += pick(rng, &["?", "x", "e"]);
    if rng.bool() {
        (spec, counts) = Default::default();
    }
    Placeholder { path, fields, spec, counts }
}

fn print(pieces: &[Piece]) -> String {
    let print_piece = |piece: &Piece| match piece {
        Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
        Piece::Placeholder(Placeholder { path, fields, spec, .. }) => {
            let value = [&[path.join("::")], &fields[..]].concat().join(".");
            if spec.is_empty() { format!("{{{value}}}") } else { format!("{{{value}:{spec}}}") }
        }
    };
    pieces.iter().map(print_piece).collect()
}

#[test]
fn a_printed_template_parses_back_to_its_pieces() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut pieces = Vec::new();
        for _ in 0..rng.usize(..6) {
            if rng.bool() && !matches!(pieces.last(), Some(Piece::Text(_))) {
                let length = rng.usize(1..6);
                pieces.push(Piece::Text(random_text(rng, length)));
            } else {
                pieces.push(Piece::Placeholder(random_placeholder(rng)));
            }
        }
        let template = print(&pieces);
        assert_eq!(parse_template(&template), Ok(pieces), "seed {seed}: {template:?}");
    }
}

#[test]
fn any_text_is_refused_or_gives_names_that_are_tokens() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..SEEDS * 10 {
        let rng = &mut Rng::with_seed(seed);
        let length = rng.usize(..8);
        let template = format!("{{{}}}", random_text(rng, length));
        let Ok(pieces) = parse_template(&template) else {
            refused += 1;
            continue;
        };
        for piece in &pieces {
            let Piece::Placeholder(placeholder) = piece else { continue };
            accepted += 1;
            for name in placeholder.path.iter().chain(&placeholder.counts) {
                let token = identifier(name, Span::call_site());
                assert_eq!(token.to_string(), format!("r#{name}"), "seed {seed}: {template:?}");
            }
        }
        assert_eq!(parse_template(&print(&pieces)), Ok(pieces), "seed {seed}: {template:?}");
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn what_is_not_a_named_place_is_refused() {
    let templates = [
        "{", "}", "{id", "{id:", "{}", "{0}", "{:x}", "{_}", "{a.}", "{.a}", "{a()}", "{a[0]}",
        "{a b}", "{a.01}", "{a:1$}", "{a:0$}", "{a:.*}", "{a:$}", "{1a}", "{a{b}}",
    ];
    for template in templates {
        assert!(parse_template(template).is_err(), "{template}");
    }
}
