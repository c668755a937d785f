//! A locked actix-web handler. Send `POST /orders/42/pay` twice at once: one call gets 409.

use std::time::Duration;

use actix_web::{App, HttpResponse, HttpServer, post, rt, web};
use lockrt::{Error, Locker, distributed_lock};

#[post("/orders/{id}/pay")]
#[distributed_lock(key = "order:<id>", on_error = refuse)]
async fn pay(id: web::Path<u64>) -> HttpResponse {
    rt::time::sleep(Duration::from_secs(2)).await; // charge the card
    println!("paid order {id}");
    HttpResponse::Ok().body("paid\n")
}

/// The error's text names the key, so it goes to the log and not to the client.
fn refuse(error: Error) -> HttpResponse {
    eprintln!("{error}");
    let mut response = match error {
        Error::Busy { .. } => HttpResponse::Conflict(),
        Error::Unavailable { .. } | Error::Lost { .. } | Error::Closed { .. } => {
            HttpResponse::ServiceUnavailable()
        }
        _ => return HttpResponse::InternalServerError().finish(),
    };
    response.insert_header(("retry-after", "1")).finish()
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("LOCKRT_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let locker = Locker::connect(url).await?;
    lockrt::init(locker.clone())?;

    let server = HttpServer::new(|| App::new().service(pay)).bind("127.0.0.1:0")?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;
    locker.shutdown().await;
    Ok(())
}
