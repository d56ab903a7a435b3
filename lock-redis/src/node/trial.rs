//! Tries what INFO cannot show: whether WAIT works, and whether a proxy parts a script's keys.

use redis::{Cmd, Pipeline, Value};

use super::session::Session;
use super::survey::Surveyor;
use crate::failure::Failure;
use crate::format::layout::Slot;
use crate::script::source::PRESENT;

/// With two shards, all of these reach the marker's once in 65,000 times.
const SAMPLES: Slot = 16;

impl Surveyor {
    /// For a primary that has its marker. A server that has passed is not tried again.
    pub(super) async fn try_out(&self, session: &Session) -> Result<(), Failure> {
        let (routing, wait) = self.health.lock().trials_due();
        let mut commands = Pipeline::new();
        if routing {
            let layout = &self.context.layout;
            let (marker, mut counter) = (layout.marker(0), Vec::new());
            layout.write_counter(&mut counter, 0);
            let samples = (1..=SAMPLES).map(|slot| layout.marker(slot));
            for first in
                [marker.clone(), counter].into_iter().chain(samples).chain([marker.clone()])
            {
                let mut command = Cmd::new();
                PRESENT.invoke(&mut command, true, 2);
                commands.add_command(command).arg(first).arg(&marker);
            }
        }
        if wait {
            commands.cmd("WAIT").arg(0).arg(1);
        }
        if commands.is_empty() {
            return Ok(());
        }
        let mut replies = self.connection.send(session, &commands).await?;
        let mut health = self.health.lock();
        if let Some(reply) = replies.pop_if(|_| wait) {
            health.learn_of_wait(&reply);
        }
        // The marker's own key comes first and last, so that a flush in between decides nothing.
        if let [Value::Int(1), others @ .., Value::Int(1)] = &replies[..] {
            health.parts_keys = Some(others.contains(&Value::Int(0)));
        }
        Ok(())
    }
}
