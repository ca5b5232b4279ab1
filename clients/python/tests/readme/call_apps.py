import app
import flask_app
from fastapi.testclient import TestClient

for key, client in (("k1", TestClient(app.app)), ("k2", flask_app.app.test_client())):
    for _ in range(2):
        answer = client.post("/payments", json={"amount": 4200}, headers={"Idempotency-Key": key})
        print(answer.status_code, (answer.json() if key == "k1" else answer.json)["id"],
              answer.headers.get("idempotent-replayed"))
