from fastapi import Body, Depends, FastAPI, HTTPException

import services
from accounts import current_user

app = FastAPI()


@app.post("/orders", status_code=201)
def order(product: str = Body(), reference: str = Body(), user: str = Depends(current_user)):
    try:
        return {"id": services.place_order(user, product, reference).id}
    except services.SoldOut:
        raise HTTPException(409, "Sold out") from None
