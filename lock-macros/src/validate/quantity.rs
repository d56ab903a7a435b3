//! Durations and counts. A literal is held to its limits here, and anything else at run time.

use std::time::Duration;

use syn::{Error, Expr, ExprLit, Lit, UnOp};

use crate::limits::{MAX_PERMITS, MAX_TTL, MIN_TTL};
use crate::parse::Setting;

pub(crate) enum Quantity {
    Duration(Duration),
    DurationExpression(Expr),
    Count(u32),
    CountExpression(Expr),
}

impl Quantity {
    pub(super) fn duration(Setting { name, value }: Setting) -> syn::Result<Self> {
        let Some((literal, is_negative)) = signed_literal(&value) else {
            return Ok(Self::DurationExpression(value));
        };
        let option = name.to_string();
        let duration = if is_negative {
            Err(format!("`{option}` cannot be negative; remove the `-`"))
        } else {
            literal_duration(&option, literal).and_then(|found| within_limits(&option, found))
        };
        duration.map(Self::Duration).map_err(|fix| Error::new_spanned(&value, fix))
    }

    pub(super) fn permits(value: Expr) -> syn::Result<Self> {
        let count = match signed_literal(&value) {
            None => return Ok(Self::CountExpression(value)),
            Some((Lit::Int(count), false)) => count.base10_parse().ok(),
            Some(_) => None,
        };
        count.filter(|count| (1..=MAX_PERMITS).contains(count)).map(Self::Count).ok_or_else(|| {
            Error::new_spanned(value, "`permits` must be a whole number from 1 to 100,000")
        })
    }
}

fn signed_literal(value: &Expr) -> Option<(&Lit, bool)> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) => Some((lit, false)),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            signed_literal(&unary.expr).map(|(literal, _)| (literal, true))
        }
        _ => None,
    }
}

fn literal_duration(option: &str, literal: &Lit) -> Result<Duration, String> {
    let forms = || {
        format!(
            "`{option}` takes whole seconds or a string with a unit, \
             as in `{option} = 30` or `{option} = \"1500ms\"`"
        )
    };
    match literal {
        Lit::Int(seconds) if is_integer_suffix(seconds.suffix()) => seconds
            .base10_parse()
            .map(Duration::from_secs)
            .map_err(|_| format!("`{option}` is too large; its seconds must fit in a `u64`")),
        Lit::Str(text) => match text.value().as_str() {
            "forever" if option == "wait" => Ok(Duration::MAX),
            "forever" => Err(format!("only `wait` can be \"forever\"; {}", forms())),
            text if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") => Err(
                format!("`M` in {text:?} is months; write `m` for minutes, or spell out `months`"),
            ),
            text => humantime::parse_duration(text)
                .map_err(|_| format!("{text:?} is not a duration; {}", forms())),
        },
        _ => Err(forms()),
    }
}

/// Tells `30u64` from `30ms`, which is one integer token too.
fn is_integer_suffix(suffix: &str) -> bool {
    let is_width = |width| matches!(width, "8" | "16" | "32" | "64" | "128" | "size");
    suffix.is_empty() || suffix.strip_prefix(['u', 'i']).is_some_and(is_width)
}

fn within_limits(option: &str, duration: Duration) -> Result<Duration, String> {
    // Spelt out, which shows that a bare number counts seconds.
    let written = humantime::format_duration(duration);
    match option {
        "ttl" | "once_per" if !(MIN_TTL..=MAX_TTL).contains(&duration) => {
            Err(format!("`{option}` must be from 50 ms to 30 days, not {written}"))
        }
        "min_hold" if duration > MAX_TTL => {
            Err(format!("`min_hold` must be at most 30 days, not {written}"))
        }
        "max_hold" if duration.is_zero() => {
            Err("`max_hold` must be above zero; leave it out for no limit".into())
        }
        _ => Ok(duration),
    }
}
