//! 200 buyers race for 100 items: first with no lock, then with one line more.
//!
//! With `LOCK_URL` set, the buyers are spread over four processes, and in a third round one process
//! is killed while it holds the lock. Any store but Redis needs `--features sql` or `etcd`.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use lock_core::{LockManager, distributed_lock};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const STOCK: u8 = 100;
const BUYERS: usize = 200;
const PROCESSES: usize = 4;

/// Reads the stock and then writes it, so two buyers at once both get the same item.
async fn buy_unguarded(shop: &Shop) -> Result<()> {
    let left = shop.left()?;
    if left > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await; // taking the payment
        shop.sell(left - 1)?;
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
    let url = lock_examples::url();
    if let (Some(url), [_, part, books]) = (&url, &*std::env::args().collect::<Vec<_>>()) {
        LockManager::new(lock_connect::connect(url).await?).install()?;
        return crowd(&Shop::new(books.into()), part, BUYERS / PROCESSES).await;
    }

    lock_examples::manager().await?.install()?;
    let books = tempfile::tempdir()?;
    let shop = Shop::new(books.path().into());
    let processes =
        if url.is_some() { format!("{PROCESSES} processes") } else { "1 process".to_owned() };
    println!("{BUYERS} buyers in {processes}, {STOCK} items in stock.");

    let rounds = [
        ("unguarded", "without the attribute"),
        ("guarded", "with the attribute"),
        ("victim", "with the attribute and a crash"),
    ];
    for (part, title) in rounds.into_iter().take(if url.is_some() { 3 } else { 2 }) {
        shop.restock()?;
        match url {
            Some(_) => in_processes(&shop, part).await?,
            None => crowd(&shop, part, BUYERS).await?,
        }
        let sold = shop.sold()?;
        let verdict = match sold - i64::from(STOCK) {
            0 => "exactly the stock".to_owned(),
            excess => format!("{excess} too many"),
        };
        println!("{title:>30}: sold {sold}, {verdict}");
        assert!(part == "unguarded" || sold == i64::from(STOCK));
    }
    Ok(())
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
            .arg(part)
            .arg(&shop.books)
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
        let sold = shop.sold()?;
        println!(
            "Killing process {} while it holds the lock, with {sold} sold.",
            first.id().unwrap_or(0)
        );
        first.kill().await?;
    } else {
        processes.push(first);
    }
    for mut process in processes {
        process.wait().await?.success().ok_or("a buyer's process failed")?;
    }
    Ok(())
}

/// Its books are two files: one byte that says how many items are left, and a byte for each sale.
#[derive(Clone)]
struct Shop {
    item: String,
    books: PathBuf,
}

impl Shop {
    fn new(books: PathBuf) -> Self {
        Self { item: books.display().to_string(), books }
    }

    fn restock(&self) -> Result<()> {
        fs::write(self.books.join("left"), [STOCK])?;
        Ok(fs::write(self.books.join("sales"), [])?)
    }

    fn left(&self) -> Result<u8> {
        Ok(fs::read(self.books.join("left"))?[0])
    }

    fn sold(&self) -> Result<i64> {
        Ok(fs::metadata(self.books.join("sales"))?.len().cast_signed())
    }

    fn sell(&self, left: u8) -> Result<()> {
        File::options().write(true).open(self.books.join("left"))?.write_all(&[left])?;
        Ok(File::options().append(true).open(self.books.join("sales"))?.write_all(b".")?)
    }
}
