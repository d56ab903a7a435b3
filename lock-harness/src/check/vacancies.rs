//! `wait_free` outlasts every body that was running when it was called.

use std::collections::HashMap;
use std::fmt::Debug;

use super::bodies::Bodies;
use super::violation::{Rule, Violation};
use crate::history::{History, Vacancy};

pub(super) fn check(history: &History, bodies: &Bodies<'_>, violations: &mut Vec<Violation>) {
    let mut by_key: HashMap<&str, Vec<&Vacancy>> = HashMap::new();
    for vacancy in &history.vacancies {
        by_key.entry(&vacancy.key).or_default().push(vacancy);
    }
    by_key.values_mut().for_each(|vacancies| vacancies.sort_by_key(|vacancy| vacancy.asked));
    for body in bodies.values() {
        for vacancies in body.entry.keys.iter().filter_map(|(key, _)| by_key.get(key.as_str())) {
            let later = &vacancies[vacancies.partition_point(|it| it.asked <= body.entry.at)..];
            for vacancy in later.iter().take_while(|it| it.asked < body.until) {
                if vacancy.at < body.until {
                    let evidence: [&dyn Debug; 2] = [vacancy, body];
                    violations.push(Violation::new(Rule::NotFree, vacancy.at, evidence));
                }
            }
        }
    }
}
