//! Packs calls into script invocations, and unpacks the replies.

use std::sync::LazyLock;
use std::time::Duration;

use lock_core::Mode;
use lock_core::backend::Revocation;
use redis::{Cmd, Value};

use crate::failure::Failure;
use crate::layout::{Helper, Layout, Slot};
use crate::op::{Action, Answer, Delivery, Op, Outcome};
use crate::record;

struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }
}

static LOCK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/lock.lua")));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/renew.lua")));
static INSPECT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/inspect.lua")));

/// Calls of one form can share an invocation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Lock,
    Renew,
    RenewInGroup,
    Inspect,
}

fn form(action: Action) -> Form {
    match action {
        Action::Acquire | Action::Release | Action::Revoke(_) => Form::Lock,
        Action::Renew | Action::ReleaseBare => Form::Renew,
        Action::RenewInGroup => Form::RenewInGroup,
        Action::Inspect => Form::Inspect,
    }
}

/// An op, and the index of its outcome.
pub(crate) type Member<'a> = (usize, &'a Op);

/// What it takes to write a connection's invocations.
#[derive(Clone, Copy)]
pub(crate) struct Packer<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) channel: &'a str,
    /// Whether each invocation must keep to one slot.
    pub(crate) sharded: bool,
}

impl Packer<'_> {
    /// Divides the members into invocations. Acquires stay in their order, after the releases.
    pub(crate) fn divide<'m, 'o>(
        self,
        members: &'m mut [Member<'o>],
    ) -> impl Iterator<Item = &'m [Member<'o>]> {
        let sharded = self.sharded;
        let invocation = move |&(index, op): &Member<'_>| {
            let alone = op.delivery != Delivery::Batched || op.action == Action::Inspect;
            (form(op.action), if sharded { op.slot } else { 0 }, alone.then_some(index))
        };
        members.sort_by_key(|member| (invocation(member), member.1.action == Action::Acquire));
        members.chunk_by(move |a, b| invocation(a) == invocation(b))
    }

    pub(crate) fn pack(self, members: &[Member<'_>], with_source: bool) -> Cmd {
        let ops = || members.iter().map(|(_, op)| *op);
        let (first, calls) = (members[0].1, members.len());
        let (script, keys): (&Script, usize) = match form(first.action) {
            Form::Lock => (&LOCK, 1 + 2 * calls + usize::from(self.sharded)),
            Form::Renew => (&RENEW, calls),
            Form::RenewInGroup => (&RENEW, 3 * calls),
            Form::Inspect => (&INSPECT, 4),
        };
        let mut args = Args {
            command: Cmd::with_capacity(8 + 4 * calls, 160 + 192 * calls),
            scratch: Vec::with_capacity(256),
        };
        match with_source {
            true => args.command.arg("EVAL").arg(script.source),
            false => args.command.arg("EVALSHA").arg(&script.hash),
        };
        args.command.arg(keys);

        let slot: Slot = if self.sharded { first.slot } else { 0 };
        if form(first.action) == Form::Lock {
            args.push(|out| self.layout.write_counter(out, slot));
        }
        ops().for_each(|op| args.push(|out| self.layout.write_plain(out, op.claim.key())));
        let helpers: &[Helper] = match form(first.action) {
            Form::Lock => &[Helper::Queue],
            Form::Renew => &[],
            Form::RenewInGroup => &[Helper::Expiries, Helper::Holders],
            Form::Inspect => &[Helper::Waiters, Helper::Expiries, Helper::Holders],
        };
        for op in ops() {
            for &helper in helpers {
                args.push(|out| self.layout.write_helper(out, helper, op.slot, op.claim.key()));
            }
        }

        match form(first.action) {
            Form::Lock => {
                if self.sharded {
                    args.push(|out| self.layout.write_absent(out, slot));
                }
                let releases = ops().take_while(|op| op.action != Action::Acquire).count();
                args.command.arg(calls).arg(releases).arg(self.channel);
                ops().for_each(|op| args.push(|out| write_subject(out, op)));
                ops().skip(releases).for_each(|op| args.push(|out| write_terms(out, op)));
            }
            Form::Renew | Form::RenewInGroup => ops().for_each(|op| {
                args.push(|out| record::write_owner(out, op.claim.owner()));
                args.command.arg(if op.action == Action::ReleaseBare {
                    0
                } else {
                    millis(op.claim.ttl()).max(1)
                });
            }),
            Form::Inspect => {}
        }
        args.command
    }
}

struct Args {
    command: Cmd,
    scratch: Vec<u8>,
}

impl Args {
    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        write(&mut self.scratch);
        self.command.arg(self.scratch.as_slice());
    }
}

fn write_subject(out: &mut Vec<u8>, Op { action, claim, .. }: &Op) {
    match action {
        Action::Acquire => record::write(out, claim),
        Action::Revoke(Revocation::Graceful) => out.extend_from_slice(b"revoke graceful"),
        Action::Revoke(Revocation::Immediate) => out.extend_from_slice(b"revoke immediate"),
        _ if claim.min_hold().is_zero() => record::write_owner(out, claim.owner()),
        _ => out.extend_from_slice(
            format!("keep {} {}", claim.owner(), millis(claim.min_hold())).as_bytes(),
        ),
    }
}

fn write_terms(out: &mut Vec<u8>, Op { claim, .. }: &Op) {
    let lease = if claim.mode() == Mode::Observer { 0 } else { millis(claim.lease()).max(1) };
    out.extend_from_slice(itoa::Buffer::new().format(lease).as_bytes());
    out.push(b' ');
    out.extend_from_slice(itoa::Buffer::new().format(claim.place().map_or(0, millis)).as_bytes());
}

/// Rounds up, so that Redis never ends a lease before the client does.
fn millis(duration: Duration) -> u64 {
    duration
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(duration.subsec_nanos().div_ceil(1_000_000).into())
}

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
        (b"permits", &Value::Int(in_use)) => Ok(Answer::PermitsDiffer { in_use: in_use as u32 }),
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
