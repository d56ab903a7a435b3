use super::*;

const PERIODS: Periods = Periods {
    restart_grace: Duration::from_secs(2),
    failover_grace: Duration::from_secs(10),
    replica_memory: Duration::from_mins(10),
};

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A store, and the true time, which is also each client's uptime.
#[derive(Clone)]
struct World {
    now: Duration,
    /// How far the store's clock is ahead of the true time.
    lead: Duration,
    marker: Option<Vec<u8>>,
    server: Server,
}

struct Client {
    monitor: Monitor,
    clocks: LocalClocks,
    connected: Duration,
}

impl World {
    /// A store that has been in use for a while, and a client that knows it.
    fn settled() -> (Self, Client) {
        let server = Server { id: "one".into(), ..Server::default() };
        let mut world = Self { now: secs(1000.0), lead: secs(1e9), marker: None, server };
        let mut client = world.client();
        world.survey(&mut client);
        world.now += secs(30.0);
        assert_eq!((world.survey(&mut client), world.grace(&client)), (None, 0.0));
        (world, client)
    }

    fn client(&self) -> Client {
        let clocks = LocalClocks { boot: "-", wall_lead: 0 };
        Client { monitor: Monitor::new(PERIODS), clocks, connected: self.now }
    }

    fn reading(&self, client: &Client) -> Reading<'_> {
        let micros = (self.now + self.lead).as_micros() as u64;
        let time = StoreTime { micros, sent: self.now, received: self.now };
        Reading { marker: self.marker.as_deref(), time, connected: client.connected }
    }

    /// Does what a backend does, and gives the first thing that holders are told.
    fn survey(&mut self, client: &mut Client) -> Option<Doubt> {
        let mut told = None;
        for _ in 0..4 {
            let reading = self.reading(client);
            let (step, doubt) = client.monitor.observe(&reading, &self.server, client.clocks);
            told = told.or(doubt);
            match step {
                Step::Done => return told,
                Step::Write(new) => self.marker = Some(new.into()),
                other => panic!("{other:?}"),
            }
            self.server.restarted = false;
        }
        panic!("the marker does not settle");
    }

    fn grace(&self, client: &Client) -> f64 {
        match client.monitor.admission(self.now) {
            Ok(_) => 0.0,
            Err(Closed::Grace(left)) => left.as_secs_f64(),
            Err(Closed::Unknown) => panic!("the server is not known"),
        }
    }

    /// The grace that a new process finds.
    fn newcomers_grace(&mut self) -> f64 {
        let mut newcomer = self.client();
        self.survey(&mut newcomer);
        self.grace(&newcomer)
    }
}

type Event = fn(&mut World);

/// Each event, what a holder is told of it, and its grace.
fn events() -> [(Event, Doubt, f64); 7] {
    let within = |seconds| Doubt::ConfirmWithin(secs(seconds) - TIME_TO_STOP);
    [
        (|world| world.marker = None, Doubt::Lost, 2.0),
        (|world| world.marker = Some(b"damaged".into()), Doubt::Lost, 2.0),
        (|world| world.server.id.push('+'), within(2.0), 2.0),
        (|world| world.server.restarted = true, within(2.0), 2.0),
        (|world| world.lead += secs(60.0), within(2.0), 2.0),
        (|world| world.server.term.get_or_insert_default().push('+'), within(10.0), 10.0),
        (
            |world| {
                world.marker = None;
                world.server.term.get_or_insert_default().push('+');
            },
            within(10.0),
            10.0,
        ),
    ]
}

#[test]
fn each_event_closes_the_server_whoever_sees_it_first() {
    for (case, (event, doubt, grace)) in events().into_iter().enumerate() {
        let (mut world, mut holder) = World::settled();
        event(&mut world);
        assert_eq!(world.clone().newcomers_grace(), grace, "case {case}");
        assert_eq!(world.survey(&mut holder), Some(doubt), "case {case}");
        world.now += secs(0.5);
        assert_eq!(
            [world.grace(&holder), world.newcomers_grace()],
            [grace - 0.5; 2],
            "case {case}"
        );
        world.now += secs(grace);
        assert_eq!([world.grace(&holder), world.newcomers_grace()], [0.0; 2], "case {case}");
        assert_eq!(world.survey(&mut holder), None, "case {case}");
    }
}

#[test]
fn a_server_that_returns_as_primary_is_not_blamed_for_a_flush_of_its_predecessor() {
    let (mut world, mut holder) = World::settled();
    (world.marker, world.server.id) = (None, "two".into());
    world.newcomers_grace();
    world.now += secs(30.0);
    (world.server.id, world.server.term) = ("one".into(), Some("2".into()));
    assert_eq!(world.survey(&mut holder), Some(Doubt::ConfirmWithin(secs(10.0) - TIME_TO_STOP)));

    // Its own restart without data is still a loss, whoever marks it first.
    (world.marker, world.server.id, world.server.term) = (None, "three".into(), None);
    world.newcomers_grace();
    assert_eq!(world.survey(&mut holder), Some(Doubt::Lost));
}

#[test]
fn a_glance_shows_a_changed_marker_or_a_small_step_and_nothing_else() {
    let (mut world, client) = World::settled();
    let is_quiet = |world: &World| client.monitor.is_unchanged(&world.reading(&client));
    world.now += secs(20.0);
    world.lead += secs(0.01);
    assert!(is_quiet(&world), "drift");
    assert!(!is_quiet(&World { marker: None, ..world.clone() }));
    assert!(!is_quiet(&World { lead: world.lead + secs(0.1), ..world.clone() }));
    assert!(!is_quiet(&World { now: world.now + secs(60.0), ..world.clone() }), "too old to say");
}

#[test]
fn a_forced_release_is_heard_by_its_own_holders_or_after_many_by_all() {
    let (mut world, mut holder) = World::settled();
    let mut admin = world.client();
    for (keys, checked) in [("k", "k"), ("", ""), ("abcd", "abcd"), ("abcde", "abcdek")] {
        for key in keys.split("").filter(|key| !key.is_empty()) {
            world.survey(&mut admin);
            world.marker = admin.monitor.announcement(key).map(Into::into);
        }
        assert_eq!((world.survey(&mut holder), world.grace(&holder)), (None, 0.0));
        let announced = holder.monitor.take_announced();
        let heard = |key: &&str| announced.as_ref().is_some_and(|includes| includes(key));
        assert_eq!(
            ["a", "b", "c", "d", "e", "k"].into_iter().filter(heard).collect::<String>(),
            checked
        );
    }
    assert_eq!(Forced::default().and("order:7").hashes, 0xb38d);
}

#[test]
fn a_holder_that_hears_late_only_checks() {
    let (mut world, mut holder) = World::settled();
    world.server.id.push('+');
    world.newcomers_grace();
    world.now += secs(3.0);
    assert_eq!(world.survey(&mut holder), Some(Doubt::Check));
}

#[test]
fn a_newer_connection_decides_which_server_counts() {
    let (old, mut client) = World::settled();
    let (mut new, opened) = (old.clone(), client.connected);
    (new.server.id, client.connected) = ("two".into(), old.now);
    new.survey(&mut client);
    client.connected = opened;
    let step = client.monitor.observe(&old.reading(&client), &old.server, client.clocks);
    assert_eq!(step, (Step::Reconnect, None));
}

#[test]
fn a_reading_that_crossed_with_a_newer_one_changes_nothing() {
    let (mut world, mut client) = World::settled();
    let earlier = world.clone();
    (world.now, world.marker) = (world.now + secs(1.0), None);
    world.survey(&mut client);
    let step = client.monitor.observe(&earlier.reading(&client), &world.server, client.clocks);
    assert_eq!((step, world.grace(&client)), ((Step::ReadAgain, None), 2.0));
}

#[test]
fn a_client_whose_wall_clock_is_behind_waits_once_and_delays_nobody() {
    let (mut world, mut holder) = World::settled();
    let mut behind = world.client();
    behind.clocks.wall_lead = -3_600_000_000;
    world.survey(&mut behind);
    assert_eq!(world.grace(&behind), 2.0);
    world.now += secs(2.0);
    world.survey(&mut behind);
    assert_eq!((world.survey(&mut holder), world.grace(&holder)), (None, 0.0));
    assert_eq!((world.grace(&behind), world.newcomers_grace()), (0.0, 0.0));
}

#[test]
fn a_step_shows_even_on_a_machine_that_shares_the_stores_clock() {
    let (mut world, _) = World::settled();
    let on_that_machine = |world: &World| {
        let clocks = LocalClocks { boot: "same", wall_lead: world.lead.as_micros() as i64 };
        Client { clocks, ..world.client() }
    };
    world.marker = None;
    world.survey(&mut on_that_machine(&world));
    (world.now, world.lead) = (world.now + secs(5.0), world.lead + secs(60.0));
    let mut newcomer = on_that_machine(&world);
    world.survey(&mut newcomer);
    assert_eq!(world.grace(&newcomer), 2.0);
}

#[test]
fn a_replica_that_has_gone_is_remembered_for_every_process_and_then_forgotten() {
    let (mut world, mut client) = World::settled();
    for (replicas, later, remembered, short_for) in
        [(2, 0.0, 2, 0.0), (1, 1.0, 2, 0.0), (1, 599.0, 2, 599.0), (1, 1.0, 1, 0.0)]
    {
        (world.server.replicas, world.server.responsive) = (replicas, replicas);
        world.now += secs(later);
        world.survey(&mut client);
        let mut newcomer = world.client();
        world.survey(&mut newcomer);
        let found = (newcomer.monitor.replicas(), newcomer.monitor.short_for());
        assert_eq!(found, (remembered, secs(short_for)));
    }
}

#[test]
fn a_second_replica_that_goes_late_is_not_forgotten_with_the_first() {
    let (mut world, mut client) = World::settled();
    for (replicas, later, remembered) in
        [(2, 0.0, 2), (1, 1.0, 2), (0, 599.0, 2), (0, 599.0, 2), (0, 1.0, 1), (0, 600.0, 0)]
    {
        (world.server.replicas, world.server.responsive) = (replicas, replicas);
        world.now += secs(later);
        world.survey(&mut client);
        assert_eq!(client.monitor.replicas(), remembered);
    }
}

#[test]
fn a_replica_that_is_listed_and_never_answers_stays_missing() {
    let (mut world, mut client) = World::settled();
    (world.server.replicas, world.server.responsive) = (1, 0);
    for minutes in 0..30 {
        world.survey(&mut client);
        assert_eq!(client.monitor.short_for(), secs(60.0) * minutes);
        world.now += secs(60.0);
    }
}

#[test]
fn a_stored_marker_reads_back_with_any_later_fields_and_no_damage_to_it_panics() {
    let text = "dl1 00000000000000aa 00000000000000bb failover 7 one/0 term 2 9 boot -3 4 1 6b";
    let marker = Marker::parse(format!("{text} later").as_bytes()).unwrap();
    assert_eq!((marker.lineage, marker.cause, marker.replicas), (0xaa, Cause::Failover, 2));
    assert_eq!(marker.to_string(), text);

    let mut random = fastrand::Rng::with_seed(1);
    let extremes =
        ["0", "-9223372036854775808", "9223372036854775807", "18446744073709551615", "é"];
    for _ in 0..2000 {
        let mut fields: Vec<&str> = text.split(' ').collect();
        fields[random.usize(..12)] = random.choice(extremes).unwrap();
        let (mut world, mut client) = World::settled();
        world.marker = Some(fields.join(" ").into());
        world.survey(&mut client);
        assert!(world.grace(&client) > 0.0, "a foreign marker was believed");
    }
}

/// A holder patrols twice a second, while other processes come and go.
#[test]
fn nobody_is_admitted_between_an_event_and_the_holders_deadline() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut world, mut holder) = World::settled();
        let mut rivals = [world.client(), world.client()];
        for _ in 0..10 {
            random.choice(events()).unwrap().0(&mut world);
            let (patrol, mut deadline) = (world.now + secs(random.f64() / 2.0), Duration::MAX);
            while world.now < deadline {
                if world.now >= patrol && deadline == Duration::MAX {
                    deadline = match world.survey(&mut holder).expect("the holder is told") {
                        Doubt::ConfirmWithin(time) => world.now + time,
                        Doubt::Lost => world.now,
                        Doubt::Check => panic!("seed {seed}: told too late"),
                    };
                }
                let rival = &mut rivals[random.usize(..2)];
                if random.bool() {
                    *rival = world.client();
                }
                world.survey(rival);
                assert!(world.grace(rival) > 0.0, "seed {seed}");
                world.now += secs(random.f64() / 4.0);
            }
            world.now += secs(11.0);
            world.survey(&mut holder);
        }
    }
}

#[test]
fn a_provisional_lease_lapses_without_word_unless_the_replicas_have_caught_up() {
    let mut backing = Backing::new(secs(1.0));
    assert!(!backing.is_vouched_for(secs(0.0)));
    backing.vouch(secs(10.0));
    backing.rely(secs(11.0));
    backing.replicated(secs(10.9));
    assert_eq!(backing.lapse(secs(12.4)), None);
    assert_eq!(backing.clone().lapse(secs(12.5)), Some(Doubt::ConfirmWithin(secs(1.0))));
    backing.replicated(secs(11.1));
    assert_eq!(backing.lapse(secs(99.0)), None);
}
