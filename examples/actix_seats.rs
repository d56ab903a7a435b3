//! Seat booking on actix-web. However many instances run, each seat is sold once.
//!
//! ```sh
//! cargo run --example actix_seats --features actix-web
//! curl -X POST localhost:3000/seats/12A/ada
//! ```
//!
//! `LOCK_URL` names the Redis server, and `LISTEN` the address to serve on.

use std::env;
use std::error::Error;

use actix_web::error::ErrorInternalServerError;
use actix_web::web::{Data, Path};
use actix_web::{App, HttpResponse, HttpServer, post};
use lock_core::{LockManager, distributed_lock};
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;

#[post("/seats/{seat}/{guest}")]
#[distributed_lock(key = "seat:{path.0}", wait = 5)]
async fn book(
    path: Path<(String, String)>,
    database: Data<MultiplexedConnection>,
) -> actix_web::Result<HttpResponse> {
    let (seat, guest) = path.into_inner();
    let (row, mut database) = (format!("seats:{seat}"), database.get_ref().clone());
    if database.exists(&row).await.map_err(ErrorInternalServerError)? {
        return Ok(HttpResponse::Gone().body("sold\n"));
    }
    database.set(&row, guest).await.map_err(ErrorInternalServerError)?;
    Ok(HttpResponse::Created().body("booked\n"))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("LOCK_URL").unwrap_or("redis://127.0.0.1".into());
    let locks = LockManager::new(lock_connect::connect(&url).await?);
    // Each actix worker has its own runtime, and one manager serves them all.
    locks.install()?;
    let database = Data::new(redis::Client::open(url)?.get_multiplexed_async_connection().await?);

    let server = HttpServer::new(move || App::new().app_data(database.clone()).service(book))
        .bind(env::var("LISTEN").unwrap_or("127.0.0.1:3000".into()))?;
    println!("listening on {}", server.addrs()[0]);
    // On SIGTERM, actix lets the requests in progress finish.
    server.run().await?;
    locks.shutdown().await;
    Ok(())
}

#[cfg(test)]
#[path = "tests/web/actix_seats.rs"]
mod over_sockets;
