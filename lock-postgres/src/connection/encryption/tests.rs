use super::*;

/// `words` are options, variables, files in the home folder and circumstances.
fn plan(words: &str) -> Result<Plan, String> {
    let has = |word| words.split(' ').any(|other| other == word);
    let pairs = || words.split(' ').filter_map(|word| word.split_once('='));
    let option = |name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    let stated = Stated {
        mode: option("sslmode"),
        authorities: option("sslrootcert"),
        channel_binding: option("channel_binding"),
        negotiation: option("sslnegotiation"),
        may_have_said_prefer: has("config"),
    };
    let environment = Environment {
        variables: pairs().map(|(name, value)| (name.into(), value.into())).collect(),
        authorities: has("root.crt").then(|| "home".into()),
        has_revocations: has("root.crl"),
        ..Environment::default()
    };
    let circumstances = Circumstances {
        any_socket: has("socket") || has("mixed"),
        only_sockets: has("socket"),
        own_tls: has("own"),
        tls_is_built: !has("unbuilt"),
    };
    decide(&stated, &environment, circumstances)
}

fn summary(words: &str) -> String {
    let (how, Handshake { trust, .. }) = match plan(words).expect(words).encryption {
        Encryption::Off => return "clear".into(),
        Encryption::Own => return "own".into(),
        Encryption::Preferred(handshake) => ("prefer", handshake),
        Encryption::Required(handshake) => ("require", handshake),
    };
    match trust {
        Trust::Anyone => format!("{how} anyone"),
        Trust::System => format!("{how} system"),
        Trust::File { path, .. } => format!("{how} {}", path.display()),
    }
}

#[test]
fn the_mode_and_the_authorities_are_at_least_libpqs() {
    for (words, expected) in [
        ("", "prefer anyone"),
        ("sslmode=prefer", "prefer anyone"),
        ("sslmode=allow", "prefer anyone"),
        ("sslmode=disable root.crt", "clear"),
        ("sslmode=require", "require system"),
        ("sslmode=verify-ca", "require system"),
        ("sslmode=verify-full", "require system"),
        ("sslmode=no-verify root.crt", "require anyone"),
        ("sslrootcert=ca", "require ca"),
        ("sslrootcert=ca sslmode=prefer", "require ca"),
        ("sslrootcert=ca sslmode=disable", "clear"),
        ("sslrootcert=ca PGSSLMODE=disable PGSSLROOTCERT=other root.crt", "require ca"),
        ("sslrootcert=system root.crt root.crl", "require system"),
        ("root.crt", "prefer home"),
        ("root.crt sslmode=require", "require home"),
        ("root.crl", "prefer anyone"),
        ("PGSSLROOTCERT=ca root.crt", "prefer ca"),
        ("PGSSLROOTCERT=system", "require system"),
        ("PGSSLMODE=verify-full", "require system"),
        ("PGSSLMODE=verify-full config", "require system"),
        ("PGSSLMODE=verify-full sslmode=prefer", "prefer anyone"),
        ("PGSSLMODE=disable", "clear"),
        ("PGSSLMODE=disable config", "prefer anyone"),
        ("PGSSLMODE= PGSERVICE=", "prefer anyone"),
        ("PGREQUIRESSL=1", "require system"),
        ("PGREQUIRESSL=0", "prefer anyone"),
        ("PGREQUIRESSL=1 PGSSLMODE=prefer", "prefer anyone"),
        ("PGGSSENCMODE=prefer PGSSLCERTMODE=allow PGREQUIREPEER=postgres", "prefer anyone"),
        ("socket sslmode=verify-full PGSSLCRL=list unbuilt", "clear"),
        ("socket own", "clear"),
        ("mixed sslmode=require", "require system"),
        ("own sslmode=disable PGSSLCRL=list", "own"),
        ("unbuilt sslmode=disable", "clear"),
    ] {
        assert_eq!(summary(words), expected, "{words}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (words, named) in [
        ("unbuilt", "`tls` feature"),
        ("unbuilt sslmode=prefer", "sslmode=disable"),
        ("sslmode=maybe", "sslmode must"),
        ("PGSSLMODE=maybe", "PGSSLMODE must"),
        ("PGCHANNELBINDING=maybe", "PGCHANNELBINDING"),
        ("PGSSLROOTCERT=system sslmode=disable", "PGSSLROOTCERT"),
        ("PGSSLNEGOTIATION=direct", "PGSSLNEGOTIATION"),
        ("PGSSLCERT=mine", "sslkey"),
        ("PGSSLCRL=list", "PGSSLCRL"),
        ("PGSSLCRLDIR=lists", "PGSSLCRLDIR"),
        ("root.crl sslrootcert=ca", "root.crl"),
        ("PGSSLMINPROTOCOLVERSION=TLSv1.4", "PGSSLMINPROTOCOLVERSION"),
        ("PGSSLMAXPROTOCOLVERSION=TLSv1.1", "PGSSLMAXPROTOCOLVERSION"),
        ("PGSSLCERTMODE=require", "PGSSLCERTMODE"),
        ("PGREQUIREAUTH=scram-sha-256 own", "PGREQUIREAUTH"),
        ("PGGSSENCMODE=require sslmode=disable", "PGGSSENCMODE"),
        ("PGSERVICE=shop socket", "PGSERVICE"),
        ("PGREQUIREPEER=postgres mixed", "PGREQUIREPEER"),
        ("PGMINPROTOCOLVERSION=3.2", "PGMINPROTOCOLVERSION"),
    ] {
        let refusal = plan(words).expect_err(words);
        assert!(refusal.contains(named), "{words}: {refusal}");
    }
}

#[test]
fn the_finer_settings_are_carried_over() {
    let words = "PGSSLMODE=require PGCHANNELBINDING=require PGSSLNEGOTIATION=direct \
                 PGSSLMINPROTOCOLVERSION=TLSv1.3 PGSSLSNI=0";
    let handshake = Handshake {
        trust: Trust::System,
        versions: 3..=3,
        sends_name: false,
        checks_name: true,
        identity: None,
    };
    let encryption = Encryption::Required(handshake);
    let strict = Plan { encryption, channel_binding: ChannelBinding::Require, direct: true };
    assert_eq!(plan(words), Ok(strict));

    let overruled =
        plan(&format!("{words} channel_binding=prefer sslnegotiation=postgres")).unwrap();
    assert_eq!((overruled.channel_binding, overruled.direct), (ChannelBinding::Prefer, false));
}

#[test]
fn only_verify_ca_with_a_private_authority_leaves_the_name_unchecked() {
    for (words, checked) in [
        ("sslmode=verify-ca sslrootcert=ca", false),
        ("PGSSLMODE=verify-ca sslrootcert=ca", false),
        ("sslmode=verify-ca", true),
        ("sslmode=verify-ca sslrootcert=system", true),
        ("sslmode=require sslrootcert=ca", true),
    ] {
        let Encryption::Required(handshake) = plan(words).unwrap().encryption else {
            panic!("{words}")
        };
        assert_eq!(handshake.checks_name, checked, "{words}");
    }
}
