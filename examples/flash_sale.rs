//! 200 buyers race for 100 items: first with no lock, then with one line more.
//!
//! With `REDIS_URL` set, the buyers are spread over four processes, the stock is in Redis, and
//! in a third round one process is killed while it holds the lock.

use std::error::Error;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::{LockManager, distributed_lock};
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const STOCK: isize = 100;
const BUYERS: usize = 200;
const PROCESSES: usize = 4;

/// Reads the stock and then writes it, so two buyers at once both get the same item.
async fn buy_unguarded(shop: &Shop) -> Result<()> {
    let (left, _) = shop.count().await?;
    if left > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await; // taking the payment
        shop.sell(left - 1).await?;
    }
    Ok(())
}

#[distributed_lock(key = "stock:{shop.item}", ttl = 2)]
async fn buy(shop: &Shop) -> Result<()> {
    buy_unguarded(shop).await
}

#[distributed_lock(key = "stock:{shop.item}", ttl = 2)]
async fn hang_until_killed(shop: &Shop) -> Result<()> {
    println!("holding");
    std::future::pending().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").ok();
    if let (Some(url), [_, part, item]) = (&url, &*std::env::args().collect::<Vec<_>>()) {
        LockManager::new(lock_connect::connect(url).await?).install()?;
        return crowd(&Shop::new(item, Some(url)).await?, part, BUYERS / PROCESSES).await;
    }

    lock_examples::manager().await?.install()?;
    let shop = Shop::new(&format!("flash-sale-{}", std::process::id()), url.as_deref()).await?;
    let processes =
        if url.is_some() { format!("{PROCESSES} processes") } else { "1 process".to_owned() };
    println!("{BUYERS} buyers in {processes}, {STOCK} items in stock.");

    let rounds = [
        ("unguarded", "without the attribute"),
        ("guarded", "with the attribute"),
        ("victim", "with the attribute and a crash"),
    ];
    for (part, title) in rounds.into_iter().take(if url.is_some() { 3 } else { 2 }) {
        shop.restock().await?;
        match url {
            Some(_) => in_processes(&shop, part).await?,
            None => crowd(&shop, part, BUYERS).await?,
        }
        let (_, sold) = shop.count().await?;
        let verdict = if sold == STOCK {
            "exactly the stock".to_owned()
        } else {
            format!("{} too many", sold - STOCK)
        };
        println!("{title:>30}: sold {sold}, {verdict}");
        assert!(part == "unguarded" || sold == STOCK);
    }
    shop.close().await
}

async fn crowd(shop: &Shop, part: &str, buyers: usize) -> Result<()> {
    if part == "victim" {
        return hang_until_killed(shop).await;
    }
    let mut crowd = JoinSet::new();
    for _ in 0..buyers {
        let (shop, guarded) = (shop.clone(), part == "guarded");
        crowd.spawn(
            async move { if guarded { buy(&shop).await } else { buy_unguarded(&shop).await } },
        );
    }
    crowd.join_all().await.into_iter().collect()
}

async fn in_processes(shop: &Shop, part: &str) -> Result<()> {
    let start = |part: &str| {
        Command::new(std::env::current_exe()?)
            .args([part, &shop.item])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
    };
    let mut first = start(part)?;
    let others = if part == "victim" { "guarded" } else { part };
    let mut processes =
        (1..PROCESSES).map(|_| start(others)).collect::<std::io::Result<Vec<_>>>()?;
    if part == "victim" {
        let said = first.stdout.take().ok_or("no output")?;
        BufReader::new(said).lines().next_line().await?.ok_or("the victim never held the lock")?;
        let (_, sold) = shop.count().await?;
        println!(
            "Killing process {} while it holds the lock, with {sold} sold.",
            first.id().unwrap_or(0)
        );
        first.kill().await?;
    } else {
        processes.push(first);
    }
    for mut process in processes {
        process.wait().await?.success().then_some(()).ok_or("a buyer's process failed")?;
    }
    Ok(())
}

#[derive(Clone)]
struct Shop {
    item: String,
    books: Books,
}

/// How many items are left, and how many were sold.
#[derive(Clone)]
enum Books {
    Memory(Arc<Mutex<(isize, isize)>>),
    Redis(MultiplexedConnection),
}

impl Shop {
    async fn new(item: &str, url: Option<&str>) -> Result<Self> {
        let books = match url {
            Some(url) => {
                let patient = redis::AsyncConnectionConfig::new()
                    .set_response_timeout(Some(Duration::from_secs(10)));
                Books::Redis(
                    redis::Client::open(url)?
                        .get_multiplexed_async_connection_with_config(&patient)
                        .await?,
                )
            }
            None => Books::Memory(Arc::default()),
        };
        Ok(Self { item: item.to_owned(), books })
    }

    async fn restock(&self) -> Result<()> {
        match self.books.clone() {
            Books::Memory(books) => *books.lock().unwrap() = (STOCK, 0),
            Books::Redis(mut redis) => {
                redis.hset_multiple(&self.item, &[("left", STOCK), ("sold", 0)]).await?
            }
        }
        Ok(())
    }

    async fn count(&self) -> Result<(isize, isize)> {
        Ok(match self.books.clone() {
            Books::Memory(books) => *books.lock().unwrap(),
            Books::Redis(mut redis) => {
                redis::cmd("HMGET")
                    .arg(&self.item)
                    .arg(&["left", "sold"])
                    .query_async(&mut redis)
                    .await?
            }
        })
    }

    async fn sell(&self, left: isize) -> Result<()> {
        match self.books.clone() {
            Books::Memory(books) => {
                let mut books = books.lock().unwrap();
                *books = (left, books.1 + 1);
            }
            Books::Redis(mut redis) => {
                let mut sale = redis::pipe();
                sale.atomic()
                    .hset(&self.item, "left", left)
                    .hincr(&self.item, "sold", 1)
                    .exec_async(&mut redis)
                    .await?;
            }
        }
        Ok(())
    }

    async fn close(self) -> Result<()> {
        if let Books::Redis(mut redis) = self.books {
            redis.del(&self.item).await?;
        }
        Ok(())
    }
}
