//! What `key` and `keys` render.

use lockrt::{Error, Locker, distributed_lock};

use crate::support::{Outcome, assert_busy, held, locks, while_taken};

#[tokio::test]
async fn fields_indices_and_calls() {
    struct Request {
        r#type: &'static str,
        path: ((u8, u8), String),
    }
    #[distributed_lock(key = "<request.type>/<request.path.0.1>/<request.path.1.trim().len()>")]
    async fn handle(request: Request) -> Outcome {
        held().await;
        Ok(())
    }
    let request = Request {
        r#type: "put",
        path: ((1, 2), " abc ".into()),
    };
    locks("put/2/3", handle(request)).await.unwrap();
}

#[tokio::test]
async fn raw_and_unicode_names() {
    #[distributed_lock(key = "<type>:<r#gen>:<größe>")]
    async fn handle(r#type: u8, r#gen: u8, größe: u8) -> Outcome {
        held().await;
        Ok(())
    }
    locks("1:2:3", handle(1, 2, 3)).await.unwrap();
}

#[tokio::test]
async fn text_and_values_go_in_unchanged() {
    #[distributed_lock(key = "{tag}{}<<<value>>\n")]
    async fn handle(value: &str) -> Outcome {
        held().await;
        Ok(())
    }
    locks("{tag}{}<a:<b> é>\n", handle("a:<b> é"))
        .await
        .unwrap();
}

#[distributed_lock(key = "id:<name:hash>", lease = lease)]
async fn hashed_key(name: &str) -> Outcome<String> {
    Ok(lease.key().to_owned())
}

#[tokio::test]
async fn hash_is_the_start_of_sha_256() {
    let locker = Locker::in_memory();
    let key = locker.scope(hashed_key("abc")).await.unwrap();
    assert_eq!(key, "id:ba7816bf8f01cfea414140de5dae2223");
    assert_eq!(key, format!("id:{}", locker.hash(&"abc")));
}

/// Checks that `call` holds each of `keys`, and is refused when any one of them is taken.
async fn locks_all(keys: &[&str], call: impl AsyncFn() -> Outcome) {
    for key in keys {
        locks(key, call()).await.unwrap();
        assert_busy(&while_taken(key, call()).await);
    }
}

#[tokio::test]
async fn a_list_of_templates() {
    #[distributed_lock(keys = ["acct:<from>", "acct:<to>"])]
    async fn transfer(from: u8, to: u8) -> Outcome {
        held().await;
        Ok(())
    }
    locks_all(&["acct:1", "acct:2"], async || transfer(2, 1).await).await;
    locks("acct:1", transfer(1, 1)).await.unwrap();
}

#[tokio::test]
async fn a_borrowed_list_and_a_vec_hold_templates_too() {
    #[distributed_lock(keys = &["a:<id>"])]
    async fn borrowed(id: u8) -> Outcome {
        held().await;
        Ok(())
    }
    #[distributed_lock(keys = vec!["a:<id>"])]
    async fn owned(id: u8) -> Outcome {
        held().await;
        Ok(())
    }
    locks("a:1", borrowed(1)).await.unwrap();
    locks("a:1", owned(1)).await.unwrap();
}

#[tokio::test]
async fn a_list_with_computed_keys() {
    #[distributed_lock(keys = ["a:<id>", format!("shard:{:02}", id % 4), name])]
    async fn update(id: u8, name: String) -> Outcome {
        held().await;
        assert_eq!(name, "n");
        Ok(())
    }
    locks_all(&["a:7", "shard:03", "n"], async || {
        update(7, "n".into()).await
    })
    .await;
}

#[tokio::test]
async fn an_expression_that_yields_keys() {
    #[distributed_lock(keys = ids.iter().map(|id| format!("item:{id}")))]
    async fn mapped(ids: &[u8]) -> Outcome {
        held().await;
        Ok(())
    }
    #[distributed_lock(keys = names)]
    async fn named(names: Vec<String>) -> Outcome {
        held().await;
        assert_eq!(names.len(), 2);
        Ok(())
    }
    locks_all(&["item:1", "item:2"], async || mapped(&[1, 2]).await).await;
    locks_all(&["a", "<b>"], async || {
        named(vec!["a".into(), "<b>".into()]).await
    })
    .await;
    let none = Locker::in_memory().scope(mapped(&[])).await;
    assert!(
        matches!(none, Err(Error::InvalidRequest { .. })),
        "{none:?}"
    );
}
