use lock_testkit::{PgBouncer, PostgresServer, Proxy};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub(crate) async fn scalar(client: &Client, query: &str) -> String {
    let messages = client.simple_query(query).await.unwrap();
    let value = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    value.unwrap().to_owned()
}

async fn connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub(crate) async fn assert_recovers_from_a_kill(server: &PostgresServer) {
    let client = server.database().connection().await.unwrap();
    assert_eq!(scalar(&client, "SHOW fsync").await, "on");
    client.batch_execute("CREATE TABLE kept AS SELECT 7").await.unwrap();

    // A session that computes does not notice the death of the postmaster.
    let busy = server.database().connection().await.unwrap();
    let spin = "DO $$ BEGIN FOR n IN 1..2000000000 LOOP END LOOP; END $$";
    let spinning = tokio::spawn(async move { busy.batch_execute(spin).await });
    let active = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO %'";
    while scalar(&client, active).await == "0" {}

    server.kill().unwrap();
    server.restart().await.unwrap();
    assert!(spinning.await.unwrap().is_err());
    assert!(client.batch_execute("SELECT 1").await.is_err());
    assert!(server.log().contains("automatic recovery"), "{}", server.log());
    let client = server.database().connection().await.unwrap();
    assert_eq!(scalar(&client, "TABLE kept").await, "7");
}

#[tokio::test]
async fn a_killed_server_comes_back_with_its_data() {
    assert_recovers_from_a_kill(&PostgresServer::start().await.unwrap()).await;
}

#[tokio::test]
async fn databases_are_separate_and_settings_and_the_password_apply() {
    let builder = PostgresServer::builder().setting("application_name", "a 'b' $c");
    let server = builder.start().await.unwrap();
    let (first, second) =
        tokio::try_join!(server.create_database(), server.create_database()).unwrap();
    for database in [&first, &second] {
        let client = database.connection().await.unwrap();
        client.batch_execute("CREATE TABLE once ()").await.unwrap();
        assert_eq!(scalar(&client, "SHOW application_name").await, "a 'b' $c");
    }
    assert!(connect(&format!("postgres://postgres:wrong@{}", server.address())).await.is_err());
}

#[tokio::test]
async fn the_pooler_shares_one_session_between_transactions() {
    let server = PostgresServer::start().await.unwrap();
    let pooler = PgBouncer::start(&server).await.unwrap();
    let (first, second) =
        (connect(&pooler.url()).await.unwrap(), connect(&pooler.url()).await.unwrap());
    let session = "SELECT pg_backend_pid()";
    assert_eq!(scalar(&first, session).await, scalar(&second, session).await);

    let database = server.create_database().await.unwrap();
    let client = connect(&database.url_via(pooler.address())).await.unwrap();
    assert_eq!(scalar(&client, "SELECT current_database()").await, database.name());
}

#[tokio::test]
async fn a_promoted_standby_lacks_what_it_was_not_sent_and_can_have_a_standby() {
    let primary = PostgresServer::builder().local().start().await.unwrap();
    let link = Proxy::start(primary.address()).unwrap();
    let standby = primary.start_standby(link.address()).await.unwrap();
    let writer = primary.create_database().await.unwrap();
    let url = writer.url_via(standby.address());
    let writer = writer.connection().await.unwrap();
    writer.batch_execute("CREATE TABLE rows AS SELECT 1 AS n").await.unwrap();
    standby.catch_up_with(&primary).await.unwrap();
    let reader = connect(&url).await.unwrap();
    assert_eq!(scalar(&reader, "TABLE rows").await, "1");
    assert!(reader.batch_execute("DELETE FROM rows").await.is_err());

    link.refuse();
    writer.batch_execute("INSERT INTO rows VALUES (10)").await.unwrap();
    standby.promote().await.unwrap();
    standby.restart().await.unwrap();
    let heir = connect(&url).await.unwrap();
    heir.batch_execute("INSERT INTO rows VALUES (100)").await.unwrap();
    assert_eq!(scalar(&heir, "SELECT sum(n) FROM rows").await, "101");
    assert_eq!(scalar(&writer, "SELECT sum(n) FROM rows").await, "11");
    assert!(standby.promote().await.unwrap_err().to_string().contains("recovery"));

    let next = standby.start_standby(standby.address()).await.unwrap();
    let database = standby.create_database().await.unwrap();
    next.catch_up_with(&standby).await.unwrap();
    connect(&database.url_via(next.address())).await.unwrap();
}

#[tokio::test]
async fn a_failed_start_names_the_cause() {
    let error = PostgresServer::builder().setting("no_such", 1).start().await.unwrap_err();
    assert!(error.to_string().contains("no_such"), "{error}");
    let error = PostgresServer::builder().binaries("no-such-dir").start().await.unwrap_err();
    assert!(error.to_string().contains("no-such-dir"), "{error}");
}
