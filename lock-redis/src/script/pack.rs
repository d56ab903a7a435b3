//! Packs calls into script invocations.

use core::fmt::NumBuffer;
use std::time::Duration;

use lock_core::Mode;
use lock_core::backend::{Predecessor, Revocation, round_up};
use redis::Cmd;

use super::op::{Action, Delivery, Member, Op};
use super::source::{INSPECT, LOCK, RENEW, Script};
use crate::format::layout::{Helper, Layout, Slot};
use crate::format::record;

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

/// What it takes to write a connection's invocations.
#[derive(Clone, Copy)]
pub(crate) struct Packer<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) listener: &'a str,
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
        let (layout, calls) = (self.layout, members.len());
        let start = |script, keys| Args::start(script, with_source, keys, calls);
        let (mut args, helpers): (Args, &[Helper]) = match form(members[0].1.action) {
            Form::Lock => {
                return self
                    .pack_lock(start(&LOCK, 2 + calls + usize::from(self.sharded)), members);
            }
            Form::Renew => (start(&RENEW, calls), &[]),
            Form::RenewInGroup => (start(&RENEW, 3 * calls), &[Helper::Expiries, Helper::Holders]),
            Form::Inspect => {
                (start(&INSPECT, 4), &[Helper::Waiters, Helper::Expiries, Helper::Holders])
            }
        };
        for (_, op) in members {
            args.push(|out| layout.write_plain(out, op.claim.key()));
        }
        for (_, op) in members {
            for &helper in helpers {
                args.push(|out| layout.write_helper(out, helper, op.slot, op.claim.key()));
            }
        }
        for (_, op) in members.iter().filter(|(_, op)| op.action != Action::Inspect) {
            args.command.arg(&record::subject(op.claim.owner())[..]);
            args.command.arg(if op.action == Action::ReleaseBare {
                0
            } else {
                millis(op.claim.ttl()).max(1)
            });
        }
        args.command
    }

    fn pack_lock(self, mut args: Args, members: &[Member<'_>]) -> Cmd {
        let (layout, ops) = (self.layout, || members.iter().map(|(_, op)| *op));
        let slot: Slot = if self.sharded { members[0].1.slot } else { 0 };
        args.push(|out| layout.write_counter(out, slot));
        args.push(|out| layout.write_index(out, slot));
        ops().for_each(|op| args.push(|out| layout.write_plain(out, op.claim.key())));
        if self.sharded {
            args.push(|out| layout.write_absent(out, slot));
        }

        let releases = ops().take_while(|op| op.action != Action::Acquire).count();
        args.command.arg(releases);
        args.push(|out| {
            out.extend_from_slice(self.listener.as_bytes());
            ops().for_each(|op| out.extend_from_slice(Layout::padded_tag(op.slot)));
        });
        ops().for_each(|op| write_subject(&mut args.command, op));

        let mut last = releases;
        for run in members[releases..].chunk_by(|(_, a), (_, b)| a.claim.is_like(&b.claim)) {
            let claim = &run[0].1.claim;
            let lease =
                if claim.mode() == Mode::Observer { 0 } else { millis(claim.lease()).max(1) };
            last += run.len();
            args.command.arg(last).arg(lease);
            args.push(|out| record::write_description(out, claim));
            args.push(|out| {
                for time in [claim.place().unwrap_or_default(), claim.alive_for()] {
                    out.extend_from_slice(
                        millis(time).format_into(&mut NumBuffer::new()).as_bytes(),
                    );
                    out.push(b' ');
                }
                out.extend(claim.ticket().iter().flat_map(|it| format!("{it:016}").into_bytes()));
                if let Some(Predecessor { owner, fence }) = claim.predecessor() {
                    out.extend(format!(" {owner}{fence:016}").bytes());
                }
            });
        }
        args.command
    }
}

struct Args {
    command: Cmd,
    scratch: Vec<u8>,
}

impl Args {
    fn start(script: &Script, with_source: bool, keys: usize, calls: usize) -> Self {
        let mut command = Cmd::with_capacity(16 + 2 * calls, 320 + 96 * calls);
        script.invoke(&mut command, with_source, keys);
        Self { command, scratch: Vec::with_capacity(256) }
    }

    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        write(&mut self.scratch);
        self.command.arg(self.scratch.as_slice());
    }
}

fn write_subject(command: &mut Cmd, Op { action, claim, .. }: &Op) {
    match action {
        Action::Revoke(how) => {
            let how = if *how == Revocation::Graceful { "graceful" } else { "now" };
            let token = claim.ticket().map(|token| format!("{token:016}")).unwrap_or_default();
            command.arg(format!("dl1:revoke {how} {token}"))
        }
        Action::Release if !claim.min_hold().is_zero() => {
            command.arg(format!("dl1:keep {} {}", claim.owner(), millis(claim.min_hold())))
        }
        _ => command.arg(&record::subject(claim.owner())[..]),
    };
}

fn millis(duration: Duration) -> u64 {
    round_up(duration, Duration::from_millis(1))
}
