//! Reads a script's reply.

use redis::Value;

use super::op::{Action, Answer, Member, Outcome};
use crate::failure::Failure;

/// Gives each member of one invocation its outcome.
pub(crate) fn unpack(server: &str, members: &[Member<'_>], reply: Value, outcomes: &mut [Outcome]) {
    let (token, exceptions) = match &reply {
        Value::ServerError(error) => {
            let failure = Failure::from_error_reply(server, error);
            return members.iter().for_each(|&(index, _)| outcomes[index] = Err(failure.clone()));
        }
        _ if members[0].1.action == Action::Inspect => {
            return outcomes[members[0].0] = Ok(Answer::Snapshot(Box::new(reply)));
        }
        Value::Array(items) => (items.first(), items.get(1..).unwrap_or_default()),
        token => (Some(token), &[][..]),
    };
    let well_formed = match token {
        Some(&Value::Int(token)) => {
            for &(index, op) in members {
                let granted = op.action == Action::Acquire;
                outcomes[index] = Ok(if granted {
                    Answer::Granted { fence: token as u64 }
                } else {
                    Answer::Done
                });
            }
            exceptions
                .chunks(3)
                .all(|exception| unpack_exception(server, members, exception, outcomes).is_some())
        }
        _ => false,
    };
    if !well_formed {
        members.iter().for_each(|&(index, _)| outcomes[index] = Err(Failure::unreadable(server)));
    }
}

fn unpack_exception(
    server: &str,
    members: &[Member<'_>],
    exception: &[Value],
    outcomes: &mut [Outcome],
) -> Option<()> {
    let [Value::Int(position), Value::BulkString(answer), detail] = exception else { return None };
    let &(index, _) = members.get(usize::try_from(position - 1).ok()?)?;
    outcomes[index] = match (answer.as_slice(), detail) {
        (b"granted", &Value::Int(fence)) => Ok(Answer::Granted { fence: fence as u64 }),
        (b"queued", &Value::Int(ticket)) => {
            Ok(Answer::Queued { ticket: ticket as u64, notified: false })
        }
        (b"count", &Value::Int(count)) => Ok(Answer::Count(count as usize)),
        (b"busy", _) => Ok(Answer::Busy),
        (b"vacant", _) => Ok(Answer::Vacant),
        (b"done", _) => Ok(Answer::Done),
        (b"not_held", _) => Ok(Answer::NotHeld),
        (b"revoked", _) => Ok(Answer::Revoked),
        (b"in_group", _) => Ok(Answer::InGroup),
        (b"error", Value::BulkString(text)) => {
            Err(Failure::from_reply(server, &String::from_utf8_lossy(text)))
        }
        _ => return None,
    };
    Some(())
}
