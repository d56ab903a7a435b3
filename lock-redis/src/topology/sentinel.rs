//! Asks the sentinels who is primary, and how many replicas could replace it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::BackendError;
use lock_core::backend::{BatchLimits, Batcher, PerRuntime};
use parking_lot::Mutex;
use redis::Value;

use crate::address::{SentinelGroup, sibling};
use crate::context::Context;
use crate::failure::Failure;
use crate::node::Node;
use crate::wire::Wire;

/// How long an answer from the sentinels is used before they are asked again.
pub(super) const TRUSTED_FOR: Duration = Duration::from_secs(1);

const PATIENCE: Duration = Duration::from_millis(750);

/// Calls that need a fresh answer at the same time share one.
const ONE_AT_A_TIME: BatchLimits = BatchLimits { size: usize::MAX >> 8, in_flight: 1 };

type Fields = HashMap<String, String>;

pub(crate) struct Group {
    config: SentinelGroup,
    context: Arc<Context>,
    view: Mutex<Option<View>>,
    askers: PerRuntime<Batcher<(), Result<Arc<Node>, Failure>>>,
}

struct View {
    primary: Arc<Node>,
    address: (String, u16),
    epoch: u64,
    asked: Instant,
}

/// What one sentinel says.
struct Opinion {
    address: (String, u16),
    epoch: u64,
    /// How long the primary has been one, as far as this sentinel knows.
    tenure: Duration,
    promotable: usize,
}

impl Group {
    pub(super) fn new(config: SentinelGroup, context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            config,
            context: Arc::clone(context),
            view: Mutex::new(None),
            askers: PerRuntime::default(),
        })
    }

    pub(super) async fn primary(
        self: &Arc<Self>,
        trusted_for: Duration,
    ) -> Result<Arc<Node>, Failure> {
        if let Some(view) = &*self.view.lock()
            && view.primary.failures() == 0
            && view.asked.elapsed() < trusted_for
        {
            return Ok(Arc::clone(&view.primary));
        }
        let answer = self.askers.get(|| self.asker()).call(());
        answer.await?
    }

    fn asker(self: &Arc<Self>) -> Batcher<(), Result<Arc<Node>, Failure>> {
        let wires: Arc<[Wire]> = self.config.sentinels.iter().cloned().map(Wire::new).collect();
        let group: Weak<Self> = Arc::downgrade(self);
        Batcher::spawn(ONE_AT_A_TIME, move |callers: Vec<()>| {
            let (group, wires) = (group.upgrade(), Arc::clone(&wires));
            async move {
                match group {
                    Some(group) => vec![group.refresh(&wires).await; callers.len()],
                    None => Vec::new(),
                }
            }
        })
    }

    async fn refresh(&self, sentinels: &Arc<[Wire]>) -> Result<Arc<Node>, Failure> {
        // Tasks, so that a silent sentinel still times out and reconnects after the others have answered.
        let asks = (0..sentinels.len()).map(|index| {
            let (sentinels, name) = (Arc::clone(sentinels), self.config.name.clone());
            tokio::spawn(async move { ask(&sentinels[index], &name).await })
        });
        let mut answers: FuturesUnordered<_> = asks.collect();
        let mut opinions = Vec::new();
        let mut failure = Failure::from(BackendError::unavailable("no sentinel answered"));
        while opinions.len() <= sentinels.len() / 2
            && let Some(Ok(answer)) = answers.next().await
        {
            match answer {
                Ok(opinion) => opinions.push(opinion),
                // A refusal says more than another sentinel's silence.
                Err(error) if failure.error.is_transient() => failure = error,
                Err(_) => {}
            }
        }
        self.adopt(&opinions)?.ok_or(failure)
    }

    /// Follows the newest configuration. With no news, the known primary stays: it still needs its
    /// replicas' confirmation, which a demoted one cannot get.
    fn adopt(&self, opinions: &[Opinion]) -> Result<Option<Arc<Node>>, BackendError> {
        let (mut view, now) = (self.view.lock(), Instant::now());
        let majority = opinions.len() > self.config.sentinels.len() / 2;
        // Epochs start again when a group is rebuilt, so a majority's word beats a higher one.
        let credible = |opinion: &&Opinion| {
            majority || view.as_ref().is_none_or(|view| opinion.epoch >= view.epoch)
        };
        let Some(newest) = opinions.iter().filter(credible).max_by_key(|opinion| opinion.epoch)
        else {
            return Ok(view.as_mut().map(|view| {
                view.asked = now;
                Arc::clone(&view.primary)
            }));
        };
        let known = view
            .as_ref()
            .filter(|view| view.address == newest.address)
            .map(|view| Arc::clone(&view.primary));
        let changed = known.is_none();
        let primary = match known {
            Some(primary) => primary,
            None => Node::new(
                sibling(&self.config.template, &newest.address.0, newest.address.1)?,
                &self.context,
            ),
        };

        let agreeing = || opinions.iter().filter(|opinion| opinion.address == newest.address);
        let mut health = primary.health.lock();
        health.set_promotable(agreeing().map(|opinion| opinion.promotable).max().unwrap_or(0));
        if changed {
            let tenure = agreeing().map(|opinion| opinion.tenure).max().unwrap_or_default();
            health.became_primary(tenure, &self.context.safety, now);
        }
        drop(health);

        let fresh = View {
            primary: Arc::clone(&primary),
            address: newest.address.clone(),
            epoch: newest.epoch,
            asked: now,
        };
        if view.replace(fresh).is_some() && changed {
            self.context.notices.doubt_leases();
            self.context.notices.nudge_all();
        }
        Ok(Some(primary))
    }
}

async fn ask(sentinel: &Wire, name: &str) -> Result<Opinion, Failure> {
    let mut commands = redis::pipe();
    for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "CKQUORUM"] {
        commands.cmd("SENTINEL").arg(question).arg(name);
    }
    let replies = sentinel.query_all(&commands, PATIENCE).await?;
    let Ok([address, primary, replicas, quorum]) = <[Value; 4]>::try_from(replies) else {
        return Err(Failure::unreadable(&sentinel.server));
    };
    let unknown = || {
        BackendError::refused(format!(
            "the sentinel at {} watches no primary named {name:?}",
            sentinel.server
        ))
    };
    let address: (String, u16) = sentinel.read::<Option<_>>(address)?.ok_or_else(unknown)?;
    let (primary, replicas): (Fields, Vec<Fields>) =
        (sentinel.read(primary)?, sentinel.read(replicas)?);

    let field = |fields: &Fields, name: &str| fields.get(name).cloned().unwrap_or_default();
    // In the middle of a failover the address is the new primary's, and the fields are the old one's.
    let switched = (field(&primary, "ip"), field(&primary, "port"))
        == (address.0.clone(), address.1.to_string());
    let tenure =
        field(&primary, "role-reported-time").parse().ok().filter(|_| switched).unwrap_or(0);
    // A sentinel that is itself cut off cannot know which replicas are down.
    let in_touch = !matches!(quorum, Value::ServerError(_));
    let is_up = |replica: &&Fields| {
        let down = field(replica, "flags")
            .split(',')
            .any(|flag| matches!(flag, "s_down" | "disconnected"));
        !in_touch
            || (!down
                && field(replica, "master-host") != "?"
                && field(replica, "slave-priority") != "0")
    };
    Ok(Opinion {
        address,
        epoch: field(&primary, "config-epoch").parse().unwrap_or(0),
        tenure: Duration::from_millis(tenure),
        promotable: replicas.iter().filter(is_up).count(),
    })
}
