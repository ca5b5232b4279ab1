from app import app
from fastapi.testclient import TestClient

for _ in range(2):
    answer = TestClient(app).post("/payments", json={"amount": 4200},
                                  headers={"Idempotency-Key": "k1"})
    print(answer.status_code, answer.json()["id"], answer.headers.get("idempotent-replayed"))
