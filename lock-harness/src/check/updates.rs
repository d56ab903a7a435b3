//! No guarded update is lost, and no late one is taken.

use std::collections::HashMap;
use std::fmt::Debug;

use super::bodies::Bodies;
use super::violation::{Rule, Violation};
use crate::history::Access;

#[derive(Default)]
struct Counter<'a> {
    increments: u64,
    last: Option<&'a Access>,
}

pub(super) fn check(accesses: &[Access], bodies: &Bodies<'_>, violations: &mut Vec<Violation>) {
    let mut counters: HashMap<&str, Counter<'_>> = HashMap::new();
    for access in accesses {
        let request = &access.request;
        let (counter, body) =
            (counters.entry(&request.key).or_default(), bodies.get(&request.body));
        let broken = if !access.accepted {
            body.is_none_or(|body| access.at < body.until).then_some(Rule::LostUpdate)
        } else if counter.last.is_some_and(|last| last.request.token > request.token) {
            Some(Rule::StaleAccess)
        } else {
            request.write.filter(|&value| value != counter.increments + 1).map(|_| Rule::LostUpdate)
        };
        if let Some(rule) = broken {
            let evidence: [&dyn Debug; 3] = [&counter.last, access, &body];
            violations.push(Violation::new(rule, access.at, evidence));
        }
        if access.accepted {
            counter.increments = request.write.unwrap_or(counter.increments);
            counter.last = Some(access);
        }
    }
}
