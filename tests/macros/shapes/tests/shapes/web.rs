//! Handlers of axum and actix-web, called through each framework's router.

use crate::support::{held, locks, while_taken};

/// Checks that each route's handler runs under "order:7", and answers 409 when that is taken.
async fn check_routes(paths: &[&str], status_of: impl AsyncFn(&str) -> u16) {
    for path in paths {
        assert_eq!(locks("order:7", status_of(path)).await, 200, "{path}");
        assert_eq!(while_taken("order:7", status_of(path)).await, 409, "{path}");
    }
}

mod with_axum {
    use axum::body::Body;
    use axum::extract::{Path, State};
    use axum::http::{Request, StatusCode};
    use axum::response::IntoResponse;
    use axum::routing::post;
    use axum::{Json, Router, debug_handler};
    use lockrt::distributed_lock;
    use tower_service::Service;

    use super::{check_routes, held};

    #[derive(serde::Deserialize)]
    struct Order {
        id: u8,
    }

    #[debug_handler]
    #[distributed_lock(key = "<kind>:<id>", on_error = |_| Err(StatusCode::CONFLICT))]
    async fn by_path(
        State(kind): State<&'static str>,
        Path(id): Path<u8>,
    ) -> Result<String, StatusCode> {
        held().await;
        Ok(id.to_string())
    }

    #[distributed_lock(key = "order:<id>", on_error = |_| StatusCode::CONFLICT.into_response())]
    #[debug_handler]
    async fn by_body(Json(Order { id }): Json<Order>) -> impl IntoResponse {
        held().await;
        Json(id).into_response()
    }

    #[tokio::test]
    async fn handlers_with_extractors() {
        let router = Router::new()
            .route("/orders/{id}", post(by_path))
            .route("/orders", post(by_body))
            .with_state("order");
        check_routes(&["/orders/7", "/orders"], async |path| {
            let request = Request::post(path).header("content-type", "application/json");
            let request = request.body(Body::from(r#"{"id":7}"#)).unwrap();
            router
                .clone()
                .call(request)
                .await
                .unwrap()
                .status()
                .as_u16()
        })
        .await;
    }
}

mod with_actix_web {
    use actix_web::error::ErrorConflict;
    use actix_web::{App, HttpRequest, HttpResponse, Responder, get, test, web};
    use lockrt::distributed_lock;

    use super::{check_routes, held};

    #[get("/{kind}/{id}/route-above")]
    #[distributed_lock(key = "<path.0>:<path.1>", on_error = |error| Err(ErrorConflict(error)))]
    async fn route_above(
        path: web::Path<(String, u8)>,
        request: HttpRequest,
    ) -> actix_web::Result<String> {
        held().await;
        Ok(request.path().to_owned())
    }

    #[distributed_lock(key = "order:<id>", on_error = |_| HttpResponse::Conflict().finish())]
    #[get("/order/{id}/route-below")]
    async fn route_below(id: web::Path<u8>) -> impl Responder {
        held().await;
        HttpResponse::Ok().body(id.into_inner().to_string())
    }

    #[actix_web::test]
    async fn handlers_with_the_route_above_or_below() {
        let app = test::init_service(App::new().service(route_above).service(route_below)).await;
        check_routes(
            &["/order/7/route-above", "/order/7/route-below"],
            async |path| {
                let request = test::TestRequest::get().uri(path).to_request();
                test::call_service(&app, request).await.status().as_u16()
            },
        )
        .await;
    }
}
