//! The text that stands for a holder or a waiter: format version 1.
//!
//! `dl1:<state><owner>|<mode>|<process>|<host>|<function>[|<label>]|<token>`
//!
//! The scripts rely on the owner being characters 6 to 37, and the token the last 16.

use core::fmt::NumBuffer;

use lock_core::backend::{Claim, OwnerToken};
use lock_core::{Caller, HolderState, Mode};

/// The start of an active holder's record, by which the scripts know its owner.
pub(crate) fn subject(owner: OwnerToken) -> [u8; 37] {
    let mut subject = *b"dl1:h00000000000000000000000000000000";
    const_hex::encode_to_slice(u128::from(owner).to_be_bytes(), &mut subject[5..])
        .expect("there are two digits for each byte");
    subject
}

/// What comes between a record's owner and its token.
pub(crate) fn write_description(out: &mut Vec<u8>, claim: &Claim) {
    let caller = claim.caller();
    match claim.mode() {
        Mode::Shared => out.extend_from_slice(b"|s"),
        Mode::Observer => out.extend_from_slice(b"|o"),
        Mode::Permits(permits) => {
            out.extend_from_slice(b"|p");
            out.extend_from_slice(permits.format_into(&mut NumBuffer::new()).as_bytes());
        }
        _ => out.extend_from_slice(b"|x"),
    }
    for field in [caller.process.format_into(&mut NumBuffer::new()), &caller.host, &caller.function]
    {
        out.push(b'|');
        // Only the label, which comes last, may contain the separator.
        out.extend(field.bytes().map(|byte| if byte == b'|' { b'_' } else { byte }));
    }
    if let Some(label) = &caller.label {
        out.push(b'|');
        out.extend_from_slice(label.as_bytes());
    }
    out.push(b'|');
}

#[derive(Debug, PartialEq)]
pub(crate) struct Record<'a> {
    pub(crate) state: HolderState,
    pub(crate) owner: &'a str,
    pub(crate) mode: Mode,
    pub(crate) caller: Caller,
    /// `None` for a waiter.
    pub(crate) token: Option<u64>,
}

/// `None` for a foreign client's value.
pub(crate) fn parse(text: &str) -> Option<Record<'_>> {
    let (fields, token) = text.strip_prefix("dl1:")?.rsplit_once('|')?;
    let mut fields = fields.splitn(6, '|');
    let (state, owner) = fields.next()?.split_at_checked(1)?;
    let state = match state {
        "h" => HolderState::Active,
        "r" => HolderState::Revoked,
        "k" => HolderState::Lingering,
        _ => return None,
    };
    let mode = match fields.next()? {
        "x" => Mode::Exclusive,
        "s" => Mode::Shared,
        "o" => Mode::Observer,
        permits => Mode::Permits(permits.strip_prefix('p')?.parse().ok()?),
    };
    let caller = Caller {
        process: fields.next()?.parse().ok()?,
        host: fields.next()?.to_owned().into(),
        function: fields.next()?.to_owned().into(),
        label: fields.next().map(Into::into),
    };
    Some(Record { state, owner, mode, caller, token: token.parse().ok() })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_written_record_reads_back_and_no_damage_to_it_panics() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mode = [Mode::Exclusive, Mode::Shared, Mode::Permits(random.u32(1..=100_000))]
                [random.usize(..3)];
            let claim = Claim::new("k", mode, Duration::ZERO);
            let mut bytes = Vec::new();
            bytes.extend(subject(claim.owner()));
            write_description(&mut bytes, &claim);
            let text = String::from_utf8(bytes).unwrap() + "0000000000000042";
            let owner = claim.owner().to_string();
            let expected = Record {
                state: HolderState::Active,
                owner: &owner,
                mode,
                caller: claim.caller(),
                token: Some(42),
            };
            assert_eq!(parse(&text), Some(expected));

            let at = random.usize(..45);
            let noise = random.choice(["|", "é", "", "\0", "p"]).unwrap();
            parse(&format!("{}{noise}{}", &text[..at], &text[random.usize(at..46)..]));
        }
    }
}
