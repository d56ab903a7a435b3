//! Asks the sentinels who is primary, and how many replicas could replace it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::BackendError;
use lock_core::backend::{PerRuntime, uptime};
use parking_lot::Mutex;
use redis::Value;

use crate::address::SentinelGroup;
use crate::failure::Failure;
use crate::node::{Connection, Context, Node};
use crate::safety::{Arbiter, REPLICA_MEMORY};

const PATIENCE: Duration = Duration::from_millis(750);

type Fields = HashMap<String, String>;

pub(super) struct Group {
    config: SentinelGroup,
    context: Arc<Context>,
    view: Mutex<Result<View, Failure>>,
    sentinels: PerRuntime<Vec<Connection>>,
}

struct View {
    primary: Arc<Node>,
    address: (String, u16),
    epoch: u64,
}

/// What one sentinel says.
struct Opinion {
    address: (String, u16),
    epoch: u64,
    /// It reaches enough of the others that no failover can have passed it by.
    in_touch: bool,
    promotable: usize,
    /// Those, and the ones that it could promote if they came back.
    known: usize,
}

fn no_answer() -> Failure {
    BackendError::unavailable("no sentinel answered").into()
}

impl Group {
    pub(super) fn new(config: SentinelGroup, context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            config,
            context: Arc::clone(context),
            view: Mutex::new(Err(no_answer())),
            sentinels: PerRuntime::default(),
        })
    }

    /// The last primary that the sentinels named.
    pub(super) fn primary(&self) -> Result<Arc<Node>, Failure> {
        self.view.lock().as_ref().map(|view| Arc::clone(&view.primary)).map_err(Failure::clone)
    }

    /// Says whether a majority answered.
    pub(super) async fn refresh(&self) -> bool {
        let connect = || self.config.sentinels.iter().cloned().map(Connection::new).collect();
        let (sentinels, asked) = (self.sentinels.get(connect), uptime());
        // Tasks, so that a silent sentinel still times out and reconnects after the others have answered.
        let asks = (0..sentinels.len()).map(|index| {
            let (sentinels, name) = (Arc::clone(&sentinels), self.config.name.clone());
            tokio::spawn(async move { ask(&sentinels[index], &name).await })
        });
        let mut answers: FuturesUnordered<_> = asks.collect();
        let (mut opinions, mut failure) = (Vec::new(), no_answer());
        let is_majority = |opinions: &[Opinion]| {
            opinions.iter().filter(|opinion| opinion.in_touch).count() > sentinels.len() / 2
        };
        while !is_majority(&opinions)
            && let Some(Ok(answer)) = answers.next().await
        {
            match answer {
                Ok(opinion) => opinions.push(opinion),
                // A refusal says more than another sentinel's silence.
                Err(error) if failure.error.is_transient() => failure = error,
                Err(_) => {}
            }
        }
        let majority = is_majority(&opinions);
        self.adopt(&opinions, majority.then_some(asked));
        if let Err(earlier) = &mut *self.view.lock() {
            *earlier = failure;
        }
        majority
    }

    /// Follows the newest configuration. With no news, the known primary stays: without a
    /// majority's word it needs the confirmation of every replica, which a demoted one cannot get.
    fn adopt(&self, opinions: &[Opinion], majority_at: Option<Duration>) {
        let mut view = self.view.lock();
        let known = view.as_ref().ok();
        // Epochs start again when a group is rebuilt, so a majority's word beats a higher one.
        let credible = |opinion: &&Opinion| {
            majority_at.is_some() || known.is_none_or(|known| opinion.epoch >= known.epoch)
        };
        let Some(newest) = opinions.iter().filter(credible).max_by_key(|opinion| opinion.epoch)
        else {
            return;
        };
        let (host, port) = &newest.address;
        let primary = match known.filter(|known| known.address == newest.address) {
            Some(known) => Arc::clone(&known.primary),
            None => Node::new(
                self.config.template.sibling(host, *port),
                Arbiter::Sentinels,
                &self.context,
            ),
        };
        let agreeing = opinions.iter().filter(|opinion| opinion.address == newest.address);
        let most = |count: fn(&Opinion) -> usize| agreeing.clone().map(count).max().unwrap_or(0);
        primary.list_replicas(most(|it| it.promotable), most(|it| it.known), majority_at.is_some());
        majority_at.inspect(|&asked| primary.vouch(asked));

        let changed = known.is_some_and(|known| known.address != newest.address);
        *view = Ok(View { primary, address: newest.address.clone(), epoch: newest.epoch });
        drop(view);
        if changed {
            self.context.notices.doubt_leases();
            self.context.notices.nudge_all();
        }
    }
}

async fn ask(sentinel: &Connection, name: &str) -> Result<Opinion, Failure> {
    let mut commands = redis::pipe();
    for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "CKQUORUM"] {
        commands.cmd("SENTINEL").arg(question).arg(name);
    }
    let [address, primary, replicas, quorum] = sentinel.query(&commands, PATIENCE).await?;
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
    // A replica with `replica-announced no` is counted but not listed, and can still be promoted.
    let hidden =
        field(&primary, "num-slaves").parse().unwrap_or(0_usize).saturating_sub(replicas.len());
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
    // A former primary is one of these, even before it has been told.
    let may_return = |replica: &&Fields| {
        let down_for = Duration::from_millis(field(replica, "s-down-time").parse().unwrap_or(0));
        !in_touch || (down_for < REPLICA_MEMORY && field(replica, "slave-priority") != "0")
    };
    Ok(Opinion {
        address,
        epoch: field(&primary, "config-epoch").parse().unwrap_or(0),
        in_touch,
        promotable: replicas.iter().filter(is_up).count() + hidden,
        known: replicas.iter().filter(may_return).count() + hidden,
    })
}
